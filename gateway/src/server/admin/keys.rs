//! `/keys`: lists, creates, changes, rotates and revokes issued keys.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use orkas_gateway_core::json::without_byte_order_mark;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::AdminError;
use crate::gateway::Gateway;
use crate::keys::{Changes, KeyError, Registry};
use crate::pipeline::reply::json_reply;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct CreateKey {
    name: String,
    #[serde(flatten)]
    terms: Changes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RotateKey {
    #[serde(default, with = "humantime_serde")]
    grace: Duration,
}

/// `path` is what follows `/keys`.
pub(super) async fn handle(
    gateway: &Gateway,
    method: &Method,
    path: &[&str],
    body: Incoming,
) -> Result<Response<Bytes>, AdminError> {
    let config = gateway.config.load_full();
    let registry = Registry { store: &gateway.keyring.store, config: &config };
    let (done, key) = match (method, path) {
        (&Method::GET, []) => {
            return Ok(json_reply(StatusCode::OK, json!({ "keys": registry.list().await? }).to_string()));
        }
        (&Method::GET, [name]) => {
            return Ok(json_reply(StatusCode::OK, json!(registry.show(name).await?).to_string()));
        }
        (&Method::POST, []) => {
            let CreateKey { name, terms } = read(body).await?;
            ("created", registry.create(&name, &terms).await?)
        }
        (&Method::PATCH, [name]) => ("updated", registry.update(name, &read(body).await?).await?),
        (&Method::POST, [name, "rotate"]) => {
            ("rotated", registry.rotate(name, read::<RotateKey>(body).await?.grace).await?)
        }
        (&Method::DELETE, [name]) => ("revoked", registry.revoke(name).await?),
        _ => {
            let routes = "use GET or POST /keys; GET, PATCH or DELETE /keys/NAME; or POST /keys/NAME/rotate";
            return Err(AdminError(StatusCode::NOT_FOUND, routes.to_owned()));
        }
    };
    tracing::info!(key = key.name, "key {done}");
    // After the first key, a new one is loaded on first use, so creating many does not reread them all.
    let is_new = path.is_empty();
    if !(is_new && gateway.keyring.has_issued()) {
        // The change is stored, so if this fails the next poll loads it.
        let _ = gateway.keyring.refresh().await;
    }
    Ok(json_reply(if is_new { StatusCode::CREATED } else { StatusCode::OK }, json!(key).to_string()))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, AdminError> {
    let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let Ok(Ok(body)) = body else {
        return Err(AdminError::invalid(format!(
            "the body must be at most {MAX_BODY_BYTES} bytes, sent in {BODY_TIMEOUT:?}"
        )));
    };
    let body = body.to_bytes();
    let text = without_byte_order_mark(&body).trim_ascii();
    serde_json::from_slice(if text.is_empty() { b"{}" } else { text })
        .map_err(|error| AdminError::invalid(format!("the body is not valid: {error}")))
}

impl From<KeyError> for AdminError {
    fn from(error: KeyError) -> Self {
        let status = match error {
            KeyError::Invalid(_) => StatusCode::BAD_REQUEST,
            KeyError::Missing(_) => StatusCode::NOT_FOUND,
            KeyError::Conflict(_) => StatusCode::CONFLICT,
            KeyError::State(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
