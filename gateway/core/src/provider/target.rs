//! A target is one model at one deployment of a provider.

use std::sync::Arc;

use http::Uri;

use super::Provider;
use crate::error::GatewayError;

#[derive(Clone, Debug)]
pub struct Target {
    pub provider: Arc<Provider>,
    /// `None` keeps the client's model name.
    pub model: Option<String>,
    /// Its position in the route as written, which a provider's deployments share.
    pub position: usize,
    pub role: TargetRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetRole {
    Serving,
    Shadow,
    Canary,
    /// One of the route's own targets, behind a canary's.
    Standby,
}

impl Target {
    /// Where a client's call to `path` for the model `asked` goes.
    pub fn url(&self, asked: &str, path: &str, query: Option<&str>) -> Result<Uri, GatewayError> {
        self.provider.address.url(Some(self.model(asked)), path, query)
    }

    /// The model that a client who asked for `asked` gets here.
    pub fn model<'a>(&'a self, asked: &'a str) -> &'a str {
        self.model.as_deref().unwrap_or(asked)
    }

    /// `provider/model`.
    pub fn label(&self, asked: &str) -> String {
        [&self.provider.name, "/", self.model(asked)].concat()
    }
}
