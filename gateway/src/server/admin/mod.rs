//! The admin port's routes.

mod auth;
mod experiments;
mod keys;
mod usage;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use serde_json::json;

pub use auth::AdminAuth;

use super::connection::AdminApp;
use crate::pipeline::reply::json_reply;

struct AdminError(StatusCode, String);

impl AdminError {
    fn invalid(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }

    fn unavailable(cause: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }
}

pub async fn handle(admin: &AdminApp, request: Request<Incoming>) -> Response<Bytes> {
    let mut reply = route(admin, request).await.unwrap_or_else(|AdminError(status, message)| {
        json_reply(status, json!({ "error": { "message": message } }).to_string())
    });
    if reply.status() == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

async fn route(admin: &AdminApp, request: Request<Incoming>) -> Result<Response<Bytes>, AdminError> {
    let AdminApp { gateway, lifecycle, auth } = admin;
    let (head, body) = request.into_parts();
    match (&head.method, head.uri.path()) {
        (&Method::GET | &Method::HEAD, "/readyz") if !lifecycle.is_ready() => {
            return Err(AdminError::unavailable("draining"));
        }
        (&Method::GET | &Method::HEAD, "/healthz" | "/readyz") => {
            return Ok(json_reply(StatusCode::OK, json!({ "status": "ok" }).to_string()));
        }
        (&Method::GET, "/metrics") => {
            return Ok(text_reply(prometheus::TEXT_FORMAT, gateway.metrics.render(&gateway.breakers)));
        }
        _ => auth.check(&head)?,
    }
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let query = head.uri.query().unwrap_or_default();
    let segments: Vec<_> = path.split('/').skip(1).collect();
    match (&head.method, &segments[..]) {
        (&Method::GET, ["usage"]) => usage::handle(gateway, query).await,
        (&Method::GET, ["holdouts"]) => experiments::holdouts(gateway, query).await,
        (method, ["keys", rest @ ..]) => keys::handle(gateway, method, rest, body).await,
        (method, ["rollouts", rest @ ..]) => experiments::rollouts(gateway, method, rest, query).await,
        _ => {
            let routes =
                "the admin port serves /healthz, /readyz, /metrics, /usage, /keys, /rollouts and /holdouts";
            Err(AdminError(StatusCode::NOT_FOUND, routes.to_owned()))
        }
    }
}

fn text_reply(content_type: &'static str, text: impl Into<Bytes>) -> Response<Bytes> {
    let mut reply = Response::new(text.into());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
