//! Where a provider's endpoints are.

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{ErrorKind, GatewayError};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// With a dated API version, Azure serves these below a deployment's name and the rest beside it.
const PER_DEPLOYMENT: [&str; 5] = ["/chat/completions", "/completions", "/embeddings", "/audio/", "/images/"];

#[derive(Clone, Debug)]
pub struct Address {
    base: Uri,
    is_dated_azure: bool,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let url = text.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let base = url.ok_or("must be a URL that starts with http:// or https://")?;
        let authority = base.authority().map_or("", |authority| authority.as_str());
        if authority.contains('@') {
            return Err("must not hold a user or password; use `api_key`");
        }
        if base.host().is_none_or(|host| host.is_empty() || (host != authority && base.port().is_none())) {
            return Err("must name a host, and a port up to 65535 if any");
        }
        Ok(Self { base, is_dated_azure: false })
    }

    /// `endpoint` is a resource's, with or without `/openai` or `/openai/v1`.
    pub fn of_azure(endpoint: &str, api_version: Option<&str>) -> Result<Self, &'static str> {
        if endpoint.contains('?') || endpoint.contains("/deployments/") {
            return Err("must be the resource's endpoint alone, such as https://NAME.openai.azure.com; \
                 a target names the deployment, and `api_version` the version");
        }
        let root = endpoint.trim().trim_end_matches('/').trim_end_matches("/v1").trim_end_matches("/openai");
        let base = match api_version {
            Some(version) => format!("{root}/openai?api-version={}", utf8_percent_encode(version, RESERVED)),
            None => format!("{root}/openai/v1"),
        };
        Ok(Self { is_dated_azure: api_version.is_some(), ..Self::parse(&base)? })
    }

    pub fn host(&self) -> &str {
        self.base.host().unwrap_or_default()
    }

    /// Whether the host and the port are the same.
    pub fn has_same_host(&self, other: &Self) -> bool {
        self.base.authority() == other.base.authority()
    }

    pub fn query_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.base.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='))
    }

    pub fn names_the_model(&self) -> bool {
        self.is_dated_azure
    }

    /// The URL of `path`, such as `/embeddings`, with the base URL's query and then the client's.
    pub fn url(&self, model: Option<&str>, path: &str, query: Option<&str>) -> Result<Uri, GatewayError> {
        if !self.is_dated_azure {
            return self.join(path, query);
        }
        let pairs = query.iter().flat_map(|query| query.split('&'));
        let query = pairs.filter(|pair| !pair.starts_with("api-version=")).collect::<Vec<_>>().join("&");
        let query = Some(query.as_str()).filter(|query| !query.is_empty());
        match model.filter(|_| PER_DEPLOYMENT.iter().any(|start| path.starts_with(start))) {
            // Even encoded, these could lead a proxy on the way to another path.
            Some(model) if model.contains(['/', '\\']) || model.starts_with('.') => {
                Err(ErrorKind::InvalidRequest.error(format!("{model:?} cannot name an Azure deployment")))
            }
            Some(model) => {
                self.join(&format!("/deployments/{}{path}", utf8_percent_encode(model, RESERVED)), query)
            }
            None => self.join(path, query),
        }
    }

    fn join(&self, path: &str, query: Option<&str>) -> Result<Uri, GatewayError> {
        let mut rest = [self.base.path().trim_end_matches('/'), path].concat();
        for (query, separator) in self.base.query().into_iter().chain(query).zip(['?', '&']) {
            rest.push(separator);
            rest.push_str(query);
        }
        let mut parts = self.base.clone().into_parts();
        parts.path_and_query = rest.try_into().ok();
        Uri::from_parts(parts).map_err(|_| ErrorKind::InvalidRequest.error("the URL is too long"))
    }
}
