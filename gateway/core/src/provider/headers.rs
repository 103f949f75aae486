//! Which headers cross the gateway, in each direction.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use orkas_shared::headers::PREFIX;

use crate::provider::{Api, Credential, Provider};

pub const ANTHROPIC_VERSION: &str = "anthropic-version";
const ACCOUNT_HEADERS: [&str; 6] = [
    "authorization",
    "x-api-key",
    "api-key",
    "openai-organization",
    "openai-project",
    "anthropic-workspace-id",
];
/// With these, some servers would take a request for another than the one that was checked.
const OVERRIDES: [&str; 5] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"];

/// The key that a client presents, in any SDK's way; empty if it has none.
pub fn credential(headers: &HeaderMap) -> &[u8] {
    let bearer = headers.get(header::AUTHORIZATION).map(|value| without_scheme(value.as_bytes()));
    let named =
        || ["x-api-key", "api-key"].into_iter().find_map(|name| headers.get(name)).map(HeaderValue::as_bytes);
    bearer.or_else(named).unwrap_or_default().trim_ascii()
}

pub(super) fn without_scheme(value: &[u8]) -> &[u8] {
    match value.split_at_checked(7) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value,
    }
}

/// Leaves a request with no account of the client's to pass on.
pub fn remove_credentials(headers: &mut HeaderMap) {
    for name in ACCOUNT_HEADERS {
        headers.remove(name);
    }
}

/// Only the headers that say whose account a call is on, from a client of one API for a call in another.
pub fn account(client: &HeaderMap, from: Api, to: Api) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if from != to {
        present(credential(client), to, &mut headers);
        return headers;
    }
    let own = client.iter().filter(|(name, _)| ACCOUNT_HEADERS.contains(&name.as_str()));
    headers.extend(own.map(|(name, value)| (name.clone(), value.clone())));
    headers
}

/// The headers of a client that speaks `client_api`, as `provider` gets them.
pub fn for_provider(client: &HeaderMap, provider: &Provider, client_api: Api) -> HeaderMap {
    let api = provider.api_for(client_api);
    let may_get = |key| provider.takes_client_credential() && provider.may_get_key(key, client_api);
    let mut headers = HeaderMap::with_capacity(client.len() + 2);
    for (name, value) in client {
        let passes = match name.as_str() {
            // Usage is read from the reply, so it is asked for uncompressed.
            "host" | "accept-encoding" | "expect" | "cookie" => false,
            name if OVERRIDES.contains(&name) => false,
            name if ACCOUNT_HEADERS.contains(&name) => {
                api == client_api && may_get(without_scheme(value.as_bytes()))
            }
            name if api != client_api && client_api == Api::Anthropic && name.starts_with("anthropic-") => {
                false
            }
            // A translated body is written for the default version, and later ones refuse `temperature`.
            ANTHROPIC_VERSION if api != client_api => false,
            _ => !is_not_forwarded(name),
        };
        if passes {
            headers.append(name, value.clone());
        }
    }
    match (&provider.credential, api) {
        (Credential::Configured { bearer, .. }, Api::OpenAi) => {
            headers.insert(header::AUTHORIZATION, bearer.clone());
        }
        (Credential::Configured { bare, .. }, Api::Anthropic) => {
            headers.insert("x-api-key", bare.clone());
        }
        _ if api != client_api && may_get(credential(client)) => {
            present(credential(client), api, &mut headers)
        }
        _ => {}
    }
    for (name, value) in &provider.headers {
        headers.insert(name, value.clone());
    }
    if api == Api::Anthropic {
        headers.entry(ANTHROPIC_VERSION).or_insert(HeaderValue::from_static("2023-06-01"));
    }
    headers
}

/// Moves a client's own key to where another API than the client's looks for it.
fn present(key: &[u8], api: Api, headers: &mut HeaderMap) {
    let (name, scheme) = match api {
        Api::OpenAi => ("authorization", "Bearer "),
        Api::Anthropic => ("x-api-key", ""),
    };
    if let (false, Ok(mut value)) = (key.is_empty(), HeaderValue::try_from([scheme.as_bytes(), key].concat()))
    {
        value.set_sensitive(true);
        headers.insert(name, value);
    }
}

/// Leaves the headers of a provider's reply as the client gets them.
pub fn for_client(headers: &mut HeaderMap) {
    let is_providers =
        |name: &HeaderName| matches!(name.as_str(), "set-cookie" | "alt-svc" | "strict-transport-security");
    let stopped: Vec<_> =
        headers.keys().filter(|name| is_not_forwarded(name) || is_providers(name)).cloned().collect();
    for name in stopped {
        headers.remove(name);
    }
}

/// Whether setting it in the configuration would break calls.
pub fn is_set_by_gateway(name: &HeaderName) -> bool {
    matches!(name.as_str(), "host" | "accept-encoding" | "content-type" | "content-encoding" | "expect")
        || (is_not_forwarded(name) && !name.as_str().starts_with(PREFIX))
}

fn is_not_forwarded(name: &HeaderName) -> bool {
    let is_hop_by_hop = matches!(
        name.as_str(),
        "connection"
            | "content-length"
            | "keep-alive"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    );
    is_hop_by_hop || name.as_str().starts_with("proxy-") || name.as_str().starts_with(PREFIX)
}
