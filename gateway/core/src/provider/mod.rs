//! Providers and targets: where a call goes, and with which credential.

mod address;
pub mod headers;
mod mask;
mod target;
pub mod vendor;

use http::{HeaderMap, HeaderValue, Uri};
use schemars::JsonSchema;
use serde::Deserialize;

pub use address::Address;
pub use mask::KeyMask;
pub use target::{Target, TargetRole};

use crate::error::GatewayError;

/// A family of endpoints, with its own way to present a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputLimitField {
    MaxCompletionTokens,
    MaxTokens,
}

#[derive(Clone, Debug)]
pub enum Credential {
    /// The provider's own `api_key`, as it is and after `Bearer `.
    Configured {
        bare: HeaderValue,
        bearer: HeaderValue,
    },
    /// The provider's own, among its `headers`.
    InHeaders,
    Clients,
    /// The client's credential is a gateway key or another vendor's, so the provider gets none.
    None,
}

#[derive(Clone, Debug)]
pub struct Provider {
    pub name: String,
    /// `name:deployment`, alike on every replica. With no deployments, it is `name`.
    pub id: String,
    pub weight: u32,
    /// `None` for a host that is not a known vendor's, such as a local server or a proxy.
    pub vendor: Option<&'static vendor::Vendor>,
    pub credential: Credential,
    /// Sent with every call, over any of the client's.
    pub headers: HeaderMap,
    /// `None` if the model decides.
    pub output_limit_field: Option<OutputLimitField>,
    pub stream_usage: bool,
    pub catalogue_prefix: Option<&'static str>,
    pub address: Address,
    /// `None` for a provider that is called in whichever API the client speaks.
    pub api: Option<Api>,
}

impl Provider {
    /// The API in which it is called for a client that speaks `clients`.
    pub fn api_for(&self, clients: Api) -> Api {
        self.api.unwrap_or(clients)
    }

    /// The values that it is configured with and that no client may see.
    pub fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        let is_secret =
            |name: &str| ["key", "auth", "token", "secret", "sig"].iter().any(|word| name.contains(word));
        let key = match &self.credential {
            Credential::Configured { bare, .. } => Some(bare),
            _ => None,
        };
        let in_headers =
            self.headers.iter().filter(move |(name, _)| is_secret(name.as_str())).map(|(_, value)| value);
        let in_query = self.address.query_pairs().filter(move |(name, _)| is_secret(name));
        let in_headers =
            key.into_iter().chain(in_headers).map(|value| headers::without_scheme(value.as_bytes()));
        in_headers.chain(in_query.map(|(_, value)| value.as_bytes()))
    }

    pub fn deployment(&self) -> Option<&str> {
        self.id.get(self.name.len() + 1..)
    }

    /// The URL of a call that names no model.
    pub fn url(&self, path: &str, query: Option<&str>) -> Result<Uri, GatewayError> {
        self.address.url(None, path, query)
    }
}
