//! A client of the daemon's API.

use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::CliResult;

#[derive(clap::Args)]
pub struct DaemonClient {
    /// Where the daemon is. A token is read from ORKAS_TOKEN
    #[arg(long, env = "ORKAS_URL", default_value = "http://127.0.0.1:6742")]
    url: Url,
}

#[derive(Debug, thiserror::Error)]
#[error("no daemon answers at {0}; start `orkas serve`, or give --url")]
pub struct UnreachableError(String);

impl DaemonClient {
    pub fn is_on_this_machine(&self) -> bool {
        self.url.host_str().is_some_and(orkas_shared::loopback::is_loopback_name)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> CliResult<T> {
        self.send(self.request(Method::GET, path)?.query(query)).await
    }

    pub async fn post(&self, path: &[&str], body: &Value) -> CliResult<Value> {
        self.send(self.request(Method::POST, path)?.json(body)).await
    }

    pub fn request(&self, method: Method, path: &[&str]) -> CliResult<RequestBuilder> {
        let mut url = self.url.clone();
        let segments = url.path_segments_mut().map_err(|()| "--url must start with http:// or https://");
        segments?.pop_if_empty().push("v1").extend(path);
        let mut client = Client::builder().timeout(Duration::from_secs(60));
        if self.is_on_this_machine() {
            client = client.no_proxy();
        }
        let request = client.build()?.request(method, url);
        // There is no flag, since other users can read a process's arguments.
        let Ok(token) = std::env::var("ORKAS_TOKEN") else { return Ok(request) };
        if let Some(stray) = token.trim().chars().find(|letter| !letter.is_ascii_graphic()) {
            return Err(format!(
                "ORKAS_TOKEN has the character {stray:?}, which no token has; copy it again"
            )
            .into());
        }
        Ok(request.bearer_auth(token.trim()))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> CliResult<T> {
        let origin = self.url.origin().ascii_serialization();
        let answer = match request.send().await {
            Err(error) if error.is_connect() => return Err(UnreachableError(origin).into()),
            answer => answer?,
        };
        let status = answer.status();
        if status.is_success() {
            return Ok(answer.json().await?);
        }
        if status == reqwest::StatusCode::UNAUTHORIZED {
            return Err(format!("{origin} needs one of its tokens in ORKAS_TOKEN").into());
        }
        let body: Value = answer.json().await.unwrap_or_default();
        let cause = body["error"]["message"].as_str().map(str::to_owned);
        Err(cause.unwrap_or_else(|| format!("{origin} answered {status}")).into())
    }
}
