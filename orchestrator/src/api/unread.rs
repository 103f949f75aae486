//! Refuses a query or a body that is sent to a route which reads none. The routes that read one check it themselves.

use std::collections::HashMap;
use std::sync::LazyLock;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Value, json};

use super::guard::Asker;
use super::read::whole;
use super::{Problem, Shared};

/// These are OpenAI's, whose clients add parameters of their own.
const OPENAIS_ROUTES: [&str; 2] = ["/v1/chat/", "/v1/models"];

struct Reads {
    query: bool,
    body: bool,
}

/// By method and path, from the OpenAPI document.
static ROUTES: LazyLock<HashMap<(String, String), Reads>> = LazyLock::new(|| {
    let document = json!(super::openapi());
    let entries = |object: &Value| object.as_object().cloned().unwrap_or_default();
    let is_ours =
        |path: &str| path.starts_with("/v1/") && !OPENAIS_ROUTES.iter().any(|it| path.starts_with(it));
    let mut routes = HashMap::new();
    for (path, operations) in entries(&document["paths"]).into_iter().filter(|(path, _)| is_ours(path)) {
        for (method, operation) in entries(&operations) {
            let mut parameters = operation["parameters"].as_array().into_iter().flatten();
            let query = parameters.any(|parameter| parameter["in"] == "query");
            routes.insert(
                (method.to_uppercase(), path.clone()),
                Reads { query, body: operation["requestBody"].is_object() },
            );
        }
    }
    routes
});

pub async fn refuse_unread(
    State(api): State<Shared>,
    path: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let route = (request.method().to_string(), path.as_str().to_owned());
    let Some(reads) = ROUTES.get(&route) else { return Ok(next.run(request).await) };
    let refusal = |what: String| Problem::invalid(format!("{} {} takes no {what}", route.0, route.1));
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    if let Some(parameter) = parameters.find(|parameter| !reads.query && !parameter.is_empty()) {
        return Err(refusal(format!(
            "query parameter {:?}",
            parameter.split('=').next().unwrap_or_default()
        )));
    }
    if !reads.body {
        // The token is checked first, so that no stranger's body is held.
        let (mut head, body) = request.into_parts();
        if !body.is_end_stream() {
            Asker::from_request_parts(&mut head, &api).await?;
            if let Some(content) = content_of(&whole(Request::from_parts(head.clone(), body), &api).await?) {
                return Err(refusal(content));
            }
        }
        request = Request::from_parts(head, Body::empty());
    }
    Ok(next.run(request).await)
}

/// Names what a body holds, unless that is nothing.
fn content_of(body: &[u8]) -> Option<String> {
    match serde_json::from_slice(body) {
        _ if body.trim_ascii().is_empty() => None,
        Ok(Value::Null) => None,
        Ok(Value::Object(fields)) => fields.keys().next().map(|name| format!("field {name:?}")),
        _ => Some("body".into()),
    }
}
