//! Serves agents and flows as models, in the shape of OpenAI's chat completions. Each request is one run.

mod answer;
mod attended;
mod models;
mod request;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use orkas_core::run::{RunView, TraceContext};
use orkas_shared::headers;
use orkas_shared::telemetry::TRACEPARENT;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;

use super::guard::Asker;
use super::read::Body;
use super::runs::idempotency_key;
use super::{Group, Problem, Shared};
use crate::access::Caller;
use crate::gateway::NESTING_HEADER;
use crate::id::new_run_id;
use answer::Completion;
use attended::Attended;
pub use attended::Chats;
use request::ChatRequest;

/// Until a stream begins, a failure still has its status, and a gateway can fall back.
const LATEST_FIRST_CHUNK: Duration = Duration::from_secs(10);

/// An agent's model may be an agent in turn. Deeper than this, a route must lead back to itself.
const DEEPEST_NESTING: u8 = 4;

type Ending = Pin<Box<dyn Future<Output = Result<RunView, Problem>> + Send>>;

pub fn group() -> Group {
    #[derive(OpenApi)]
    #[openapi(paths(complete_chat, models::list_models, models::show_model))]
    struct Part;

    let routes = Router::new()
        .route("/v1/chat/completions", post(complete_chat))
        .route("/v1/models", get(models::list_models))
        .route("/v1/models/{*id}", get(models::show_model));
    (routes, Part::openapi())
}

/// Run an agent or a flow, and answer as a model would
#[utoipa::path(
    post, path = "/v1/chat/completions", request_body = ChatRequest,
    params(("idempotency-key" = Option<String>, Header, description = "The same key and body give the same run, which outlives a hang-up")),
    responses((status = 200, description = "A chat completion, or its chunks", body = Object), (status = "default", description = "Refused, or the run failed", body = Problem))
)]
async fn complete_chat(
    State(api): State<Shared>,
    Asker(caller): Asker,
    headers: HeaderMap,
    Body(request): Body<ChatRequest>,
) -> Result<Response, Problem> {
    let (model, streams, wants_usage) = (request.model.clone(), request.streams(), request.wants_usage());
    // In a task of its own, so that a hang-up cannot fall between the start and the guard that cancels it.
    let started = tokio::spawn(start(api, caller, headers, request)).await;
    let run =
        started.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error))??;
    let (completion, named) = (Completion::new(&run.id, model), [(headers::RUN, run.id.to_string())]);
    let can_rejoin = run.has_key();
    let waits = CancellationToken::new();
    let mut ending: Ending = Box::pin(run.ending(waits.clone()));
    let ended = match streams {
        true => timeout(LATEST_FIRST_CHUNK, waits.run_until_cancelled(&mut ending)).await.ok().flatten(),
        false => Some(ending.as_mut().await),
    };
    Ok(match ended {
        Some(Err(problem)) if can_rejoin && problem.is_unavailable() => {
            (named, [("retry-after", "1")], problem).into_response()
        }
        // A client that tried again by itself would start another run, and repeat this one's writes.
        Some(Err(problem)) => (named, [("x-should-retry", "false")], problem).into_response(),
        Some(Ok(view)) if !streams => (named, completion.whole(&view)).into_response(),
        Some(Ok(view)) => {
            (named, completion.stream(Box::pin(async { Ok(view) }), wants_usage)).into_response()
        }
        None => (named, completion.stream(ending, wants_usage)).into_response(),
    })
}

async fn start(
    api: Shared,
    caller: Arc<Caller>,
    headers: HeaderMap,
    request: ChatRequest,
) -> Result<Attended, Problem> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let nesting = header(NESTING_HEADER).and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if nesting >= DEEPEST_NESTING {
        let model = &request.model;
        return Err(Problem::invalid(format!(
            "{model:?} is asked from within {nesting} runs; does its own model's route lead back to it?"
        )));
    }
    let trace = header(TRACEPARENT).and_then(TraceContext::joining);
    let trace = TraceContext { nesting, ..trace.unwrap_or_else(|| TraceContext::rooted_at(&new_run_id())) };
    let key = idempotency_key(&headers)?;
    let mut request = request.into_run(&api.service, &caller)?;
    request.memory = super::sessions::whose(&headers)?;
    let (id, _) = api.service.start(&caller, request, key, Some(trace)).await?;
    Ok(Attended::new(api, caller, id, key))
}
