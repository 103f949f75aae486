//! Serves agents and flows as models, in the shape of OpenAI's chat completions. Each request is one run.

mod chat_run;
mod completion;
mod models;
mod request;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use orkas_core::run::{RunView, TraceContext};
use orkas_shared::headers;
use orkas_shared::telemetry::TRACEPARENT;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;

use super::auth::Authed;
use super::read::Body;
use super::runs::idempotency_key;
use super::{ApiError, RouteGroup, SharedApi};
use crate::access::Caller;
use crate::gateway::NESTING_HEADER;
use crate::id::new_run_id;
use chat_run::ChatRun;
pub use chat_run::Chats;
use completion::Completion;
use request::ChatRequest;

/// The stream starts no later than this. Until it does, a failure keeps its status, so a gateway can fall back.
const MAX_FIRST_CHUNK_DELAY: Duration = Duration::from_secs(10);

/// An agent's model may itself be an agent. Deeper nesting than this means that a route leads back to itself.
const MAX_NESTING_DEPTH: u8 = 4;

type RunResultFuture = Pin<Box<dyn Future<Output = Result<RunView, ApiError>> + Send>>;

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(complete_chat, models::list_models, models::show_model))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/chat/completions", post(complete_chat))
        .route("/v1/models", get(models::list_models))
        .route("/v1/models/{*id}", get(models::show_model));
    (routes, Docs::openapi())
}

/// Run an agent or a flow, and answer as a model would
#[utoipa::path(
    post, path = "/v1/chat/completions", request_body = ChatRequest,
    params(("idempotency-key" = Option<String>, Header, description = "The same key and body give the same run, which outlives a hang-up")),
    responses((status = 200, description = "A chat completion, or its chunks", body = Object), (status = "default", description = "Refused, or the run failed", body = ApiError))
)]
async fn complete_chat(
    Authed(api, caller): Authed,
    headers: HeaderMap,
    Body(request): Body<ChatRequest>,
) -> Result<Response, ApiError> {
    let (model, streams, wants_usage) = (request.model.clone(), request.streams(), request.wants_usage());
    // The start runs in its own task, so that a disconnect cannot come between it and the guard that cancels the run.
    let started = tokio::spawn(start(api, caller, headers, request)).await;
    let run =
        started.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error))??;
    let (completion, named) = (Completion::new(&run.id, model), [(headers::RUN, run.id.to_string())]);
    let can_reconnect = run.has_key();
    let waits = CancellationToken::new();
    let mut result: RunResultFuture = Box::pin(run.wait_for_result(waits.clone()));
    let ended = match streams {
        true => timeout(MAX_FIRST_CHUNK_DELAY, waits.run_until_cancelled(&mut result)).await.ok().flatten(),
        false => Some(result.as_mut().await),
    };
    Ok(match ended {
        Some(Err(error)) if can_reconnect && error.is_unavailable() => {
            (named, [("retry-after", "1")], error).into_response()
        }
        // An automatic retry by the client would start another run, and repeat this one's writes.
        Some(Err(error)) => (named, [("x-should-retry", "false")], error).into_response(),
        Some(Ok(view)) if !streams => (named, completion.response(&view)).into_response(),
        Some(Ok(view)) => {
            (named, completion.stream(Box::pin(async { Ok(view) }), wants_usage)).into_response()
        }
        None => (named, completion.stream(result, wants_usage)).into_response(),
    })
}

async fn start(
    api: SharedApi,
    caller: Arc<Caller>,
    headers: HeaderMap,
    request: ChatRequest,
) -> Result<ChatRun, ApiError> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let nesting = header(NESTING_HEADER).and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if nesting >= MAX_NESTING_DEPTH {
        let model = &request.model;
        return Err(ApiError::invalid(format!(
            "{model:?} is asked from within {nesting} runs; does its own model's route lead back to it?"
        )));
    }
    let trace = header(TRACEPARENT).and_then(TraceContext::joining);
    let trace = TraceContext { nesting, ..trace.unwrap_or_else(|| TraceContext::rooted_at(&new_run_id())) };
    let key = idempotency_key(&headers)?;
    let mut request = request.into_run(&api.service, &caller)?;
    request.memory = super::sessions::memory_binding(&headers)?;
    let (id, _) = api.service.start(&caller, request, key, Some(trace)).await?;
    Ok(ChatRun::new(api, caller, id, key))
}
