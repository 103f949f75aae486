//! Reads two fixed routes of the gateway's admin port. Its token never leaves the daemon.

use std::time::Duration;

use jiff::civil::Date;
use reqwest::{Client, Url};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::samples::samples;
use crate::config;
use crate::error::BoxError;
use crate::error::root_cause;
use crate::gateway::http_client;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("gateway.admin_url is not a URL such as http://127.0.0.1:6741")]
    InvalidUrl,
    #[error(transparent)]
    Setup(BoxError),
    #[error("gateway.admin_url did not answer: {}", root_cause(.0))]
    Request(#[from] reqwest::Error),
    #[error("the gateway refused; set gateway.admin_token to its admin token")]
    Unauthorized,
    #[error("gateway.admin_url gave no usage report; is it the admin port?")]
    NotAdminPort,
    #[error("the gateway's admin port answered {0}")]
    Status(u16),
}

pub struct GatewayAdmin {
    http: Client,
    base: Url,
}

type Samples = Vec<Map<String, Value>>;

/// Usage covers the days asked for and every replica. The rest is what one replica has seen since it started.
#[derive(Serialize, ToSchema)]
pub struct GatewayReport {
    /// The first day, in UTC.
    since: String,
    /// The gateway's usage report by day and model.
    by_day: Value,
    by_key: Value,
    /// Dollars that compression `saved` and `lost`.
    #[schema(value_type = Vec<Object>)]
    savings: Samples,
    #[schema(value_type = Vec<Object>)]
    removed_tokens: Samples,
    /// The share of each budget that is spent.
    #[schema(value_type = Vec<Object>)]
    budgets: Samples,
    /// 0 is closed, 1 probing and 2 open.
    #[schema(value_type = Vec<Object>)]
    breakers: Samples,
    #[schema(value_type = Vec<Object>)]
    attempts: Samples,
}

impl GatewayAdmin {
    /// Returns `None` if the configuration names no admin port.
    pub fn new(config: &config::GatewayConfig) -> Result<Option<Self>, AdminError> {
        let Some(url) = &config.admin_url else { return Ok(None) };
        let base = Url::parse(&format!("{}/", url.trim().trim_end_matches('/')))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(AdminError::InvalidUrl)?;
        Ok(Some(Self {
            http: http_client(&base, config.admin_token.as_deref())
                .map_err(|error| AdminError::Setup(error.into()))?,
            base,
        }))
    }

    pub async fn report(&self, since: Date) -> Result<GatewayReport, AdminError> {
        let (by_day, by_key, metrics) =
            tokio::try_join!(self.usage("day,model", since), self.usage("key", since), self.get("metrics"))?;
        Ok(GatewayReport {
            since: since.to_string(),
            by_day,
            by_key,
            savings: samples(&metrics, "orkas_compression_usd_total"),
            removed_tokens: samples(&metrics, "orkas_compression_removed_tokens_total"),
            budgets: samples(&metrics, "orkas_budget_used_ratio"),
            breakers: samples(&metrics, "orkas_breaker_state"),
            attempts: samples(&metrics, "orkas_upstream_attempts_total"),
        })
    }

    async fn usage(&self, by: &str, since: Date) -> Result<Value, AdminError> {
        let text = self.get(&format!("usage?by={by}&since={since}")).await?;
        let report = serde_json::from_str(&text).ok().filter(|report: &Value| report["rows"].is_array());
        report.ok_or(AdminError::NotAdminPort)
    }

    async fn get(&self, route: &str) -> Result<String, AdminError> {
        let reply = self.http.get(format!("{}{route}", self.base)).timeout(REQUEST_TIMEOUT).send().await?;
        match reply.status().as_u16() {
            200 => Ok(reply.text().await?),
            401 | 403 => Err(AdminError::Unauthorized),
            404 => Err(AdminError::NotAdminPort),
            status => Err(AdminError::Status(status)),
        }
    }
}
