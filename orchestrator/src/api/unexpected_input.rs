//! Refuses a query or a body that is sent to a route which reads none. The routes that read one check it themselves.

use std::collections::HashMap;
use std::sync::LazyLock;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Value, json};

use super::auth::Authed;
use super::read::read_body;
use super::{ApiError, SharedApi};

/// These routes are exempt, because OpenAI's clients add parameters of their own.
const OPENAI_ROUTES: [&str; 2] = ["/v1/chat/", "/v1/models"];

struct AcceptedInputs {
    query: bool,
    body: bool,
}

/// What each route accepts, by method and path, according to the OpenAPI document.
static ROUTES: LazyLock<HashMap<(String, String), AcceptedInputs>> = LazyLock::new(|| {
    let document = json!(super::openapi());
    let entries = |object: &Value| object.as_object().cloned().unwrap_or_default();
    let is_ours =
        |path: &str| path.starts_with("/v1/") && !OPENAI_ROUTES.iter().any(|it| path.starts_with(it));
    let mut routes = HashMap::new();
    for (path, operations) in entries(&document["paths"]).into_iter().filter(|(path, _)| is_ours(path)) {
        for (method, operation) in entries(&operations) {
            let mut parameters = operation["parameters"].as_array().into_iter().flatten();
            let query = parameters.any(|parameter| parameter["in"] == "query");
            routes.insert(
                (method.to_uppercase(), path.clone()),
                AcceptedInputs { query, body: operation["requestBody"].is_object() },
            );
        }
    }
    routes
});

pub async fn refuse(
    State(api): State<SharedApi>,
    path: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let route = (request.method().to_string(), path.as_str().to_owned());
    let Some(reads) = ROUTES.get(&route) else { return Ok(next.run(request).await) };
    let takes_no = |what: String| ApiError::invalid(format!("{} {} takes no {what}", route.0, route.1));
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    if let Some(parameter) = parameters.find(|parameter| !reads.query && !parameter.is_empty()) {
        return Err(takes_no(format!(
            "query parameter {:?}",
            parameter.split('=').next().unwrap_or_default()
        )));
    }
    if !reads.body {
        // The token is checked first, so that an unauthenticated body is never buffered.
        let (mut head, body) = request.into_parts();
        if !body.is_end_stream() {
            Authed::from_request_parts(&mut head, &api).await?;
            if let Some(content) =
                content_of(&read_body(Request::from_parts(head.clone(), body), &api).await?)
            {
                return Err(takes_no(content));
            }
        }
        request = Request::from_parts(head, Body::empty());
    }
    Ok(next.run(request).await)
}

/// Describes what a body holds, or returns `None` if it is empty.
fn content_of(body: &[u8]) -> Option<String> {
    match serde_json::from_slice(body) {
        _ if body.trim_ascii().is_empty() => None,
        Ok(Value::Null) => None,
        Ok(Value::Object(fields)) => fields.keys().next().map(|name| format!("field {name:?}")),
        _ => Some("body".into()),
    }
}
