//! The admin port's routes.

mod guard;
mod holdouts;
mod keys;
mod rollouts;
mod usage;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use serde_json::json;

pub use guard::Guard;

use super::connection::Admin;
use crate::govern::json_reply;

struct Problem(StatusCode, String);

impl Problem {
    fn invalid(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }
}

pub async fn handle(admin: &Admin, request: Request<Incoming>) -> Response<Bytes> {
    let mut reply = route(admin, request).await.unwrap_or_else(|Problem(status, message)| {
        json_reply(status, json!({ "error": { "message": message } }).to_string())
    });
    if reply.status() == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

async fn route(admin: &Admin, request: Request<Incoming>) -> Result<Response<Bytes>, Problem> {
    let Admin { gateway, lifecycle, guard } = admin;
    let (head, body) = request.into_parts();
    match (&head.method, head.uri.path()) {
        (&Method::GET | &Method::HEAD, "/readyz") if !lifecycle.is_ready() => {
            return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, "draining".to_owned()));
        }
        (&Method::GET | &Method::HEAD, "/healthz" | "/readyz") => {
            return Ok(json_reply(StatusCode::OK, json!({ "status": "ok" }).to_string()));
        }
        (&Method::GET, "/metrics") => {
            return Ok(text_reply(prometheus::TEXT_FORMAT, gateway.metrics.render(&gateway.breakers)));
        }
        _ => guard.admit(&head)?,
    }
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let segments: Vec<_> = path.split('/').skip(1).collect();
    match (&head.method, &segments[..]) {
        (&Method::GET, ["usage"]) => usage::handle(gateway, head.uri.query().unwrap_or_default()).await,
        (&Method::GET, ["holdouts"]) => holdouts::handle(gateway, head.uri.query().unwrap_or_default()).await,
        (method, ["keys", rest @ ..]) => keys::handle(gateway, method, rest, body).await,
        (method, ["rollouts", rest @ ..]) => {
            rollouts::handle(gateway, method, rest, head.uri.query().unwrap_or_default()).await
        }
        _ => {
            let routes =
                "the admin port serves /healthz, /readyz, /metrics, /usage, /keys, /rollouts and /holdouts";
            Err(Problem(StatusCode::NOT_FOUND, routes.to_owned()))
        }
    }
}

fn text_reply(content_type: &'static str, text: impl Into<Bytes>) -> Response<Bytes> {
    let mut reply = Response::new(text.into());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
