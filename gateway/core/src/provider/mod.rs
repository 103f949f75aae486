//! Providers and targets: where a call goes, and with which credential.

mod address;
pub mod headers;
mod target;

use http::{HeaderMap, HeaderValue, Uri};
use schemars::JsonSchema;
use serde::Deserialize;

pub use address::Address;
pub use target::{Target, TargetRole};

use crate::error::GatewayError;

/// A family of endpoints, with its own way to present a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputLimitField {
    #[default]
    MaxCompletionTokens,
    MaxTokens,
}

#[derive(Debug)]
pub enum Credential {
    /// The provider's own `api_key`, as it is and after `Bearer `.
    Configured {
        bare: HeaderValue,
        bearer: HeaderValue,
    },
    /// The provider's own, among its `headers`.
    InHeaders,
    Clients,
    /// The client's credential is a gateway key, which never leaves the gateway.
    None,
}

#[derive(Debug)]
pub struct Provider {
    pub name: String,
    /// `name:deployment`, alike on every replica. With no deployments, it is `name`.
    pub id: String,
    pub weight: u32,
    pub credential: Credential,
    /// Sent with every call, over any of the client's.
    pub headers: HeaderMap,
    pub output_limit_field: OutputLimitField,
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

    pub fn deployment(&self) -> Option<&str> {
        self.id.get(self.name.len() + 1..)
    }

    /// The URL of a call that names no model.
    pub fn url(&self, path: &str, query: Option<&str>) -> Result<Uri, GatewayError> {
        self.address.url(None, path, query)
    }
}
