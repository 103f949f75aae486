//! Starts, lists, shows, cancels, retries and deletes runs.

use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use orkas_core::run::{RunId, RunStatus, RunView, Scope, Signal, TraceContext};
use orkas_shared::telemetry::TRACEPARENT;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::auth::Authed;
use super::large::LargeJson;
use super::read::{Body, Path, QueryParams, page_size};
use super::{ApiError, RouteGroup};
use crate::erasure::ErasedCounts;
use crate::service::RunRequest;
use crate::service::{RunFilter, RunIndexKey, RunSummary, StateFilter};

const MAX_KEY_BYTES: usize = 255;
const MAX_WAIT: Duration = Duration::from_secs(300);

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(start_run, list_runs, show_run, cancel_run, retry_run, delete_run))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/runs", post(start_run).get(list_runs))
        .route("/v1/runs/{id}", get(show_run).delete(delete_run))
        .route("/v1/runs/{id}/cancel", post(cancel_run))
        .route("/v1/runs/{id}/retry", post(retry_run));
    (routes, Docs::openapi())
}

#[derive(Serialize, ToSchema)]
pub struct Accepted {
    #[schema(value_type = String)]
    pub id: RunId,
}

/// Start a run
#[utoipa::path(
    post, path = "/v1/runs", request_body = RunRequest,
    params(("idempotency-key" = Option<String>, Header, description = "The same key and body give the same run")),
    responses(
        (status = 201, description = "The run is durable", body = Accepted),
        (status = 200, description = "This key started it before", body = Accepted),
    )
)]
async fn start_run(
    Authed(api, caller): Authed,
    headers: HeaderMap,
    Body(request): Body<RunRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let key = idempotency_key(&headers)?;
    let trace = headers.get(TRACEPARENT).and_then(|header| TraceContext::joining(header.to_str().ok()?));
    let (id, is_new) = api.service.start(&caller, request, key, trace).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/v1/runs/{id}"))], Json(Accepted { id })))
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, ApiError> {
    match headers.get("idempotency-key").map(|key| key.to_str()) {
        None => Ok(None),
        Some(Ok(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Some(key)),
        Some(_) => {
            Err(ApiError::invalid(format!("Idempotency-Key takes 1 to {MAX_KEY_BYTES} ASCII characters")))
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ListRunsParams {
    #[param(inline)]
    status: Option<RunStatus>,
    /// The flow's name.
    name: Option<String>,
    /// Only the runs that are for this scope or one under it, or have used its memory.
    #[param(value_type = Option<String>)]
    scope: Option<Scope>,
    /// Also lists the runs that other runs started.
    children: Option<bool>,
    /// The previous page's `next`.
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Page)]
struct RunPage {
    runs: Vec<RunSummary>,
    #[schema(value_type = Option<String>)]
    next: Option<RunId>,
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/v1/runs", params(ListRunsParams),
    responses((status = 200, description = "A page", body = RunPage))
)]
async fn list_runs(
    Authed(api, caller): Authed,
    QueryParams(listing): QueryParams<ListRunsParams>,
) -> Result<Json<RunPage>, ApiError> {
    let limit = page_size(listing.limit)?;
    let filter = RunFilter {
        state: listing.status.map_or(StateFilter::Any, StateFilter::Status),
        key: listing.scope.map(RunIndexKey::Within),
        visible_to: None,
        name: listing.name,
        children: listing.children.unwrap_or_default(),
        after: listing.after.map(|id| RunId(id.into())),
        limit,
    };
    let runs = api.service.list(&caller, filter).await?;
    Ok(Json(RunPage { next: runs.get(limit - 1).map(|last| last.id.clone()), runs }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ShowRunParams {
    /// Waits up to this long, such as `30s`, while the run is `running`.
    #[param(value_type = Option<String>)]
    #[serde(default, with = "humantime_serde")]
    wait: Option<Duration>,
}

/// Show a run and its nodes
#[utoipa::path(
    get, path = "/v1/runs/{id}", params(("id" = String, Path), ShowRunParams),
    responses((status = 200, description = "The run", body = RunView))
)]
async fn show_run(
    Authed(api, caller): Authed,
    Path(id): Path<RunId>,
    QueryParams(ShowRunParams { wait }): QueryParams<ShowRunParams>,
) -> Result<LargeJson<RunView>, ApiError> {
    if wait > Some(MAX_WAIT) {
        return Err(ApiError::invalid("wait may be 5m at most"));
    }
    let mut view = api.service.view(&caller, &id).await?;
    if let Some(wait) = wait {
        let settled = async {
            while view.status == RunStatus::Running {
                let entries = api.service.next_entries(&caller, &view.id, view.seq).await?;
                entries.iter().for_each(|entry| view.apply(entry));
            }
            Ok::<_, ApiError>(())
        };
        if let Some(Ok(outcome)) = api.stopping.run_until_cancelled(tokio::time::timeout(wait, settled)).await
        {
            outcome?;
        }
    }
    Ok(LargeJson(view))
}

/// Cancel a run, its children and its calls in flight
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", params(("id" = String, Path)),
    responses((status = 200, description = "Cancelled", body = Accepted))
)]
async fn cancel_run(Authed(api, caller): Authed, Path(id): Path<RunId>) -> Result<Json<Accepted>, ApiError> {
    api.service.signal(&caller, &id, |by| Signal::Cancel { by }).await?;
    Ok(Json(Accepted { id }))
}

/// Run a failed run's failed nodes again, and keep its finished ones
#[utoipa::path(
    post, path = "/v1/runs/{id}/retry", params(("id" = String, Path)),
    responses((status = 200, description = "Running again", body = Accepted))
)]
async fn retry_run(Authed(api, caller): Authed, Path(id): Path<RunId>) -> Result<Json<Accepted>, ApiError> {
    api.service.signal(&caller, &id, |by| Signal::Retry { by }).await?;
    Ok(Json(Accepted { id }))
}

#[derive(Serialize, ToSchema)]
struct RunDeleted {
    #[schema(value_type = String)]
    id: RunId,
    erased: ErasedCounts,
}

/// Erase a run that has ended, with its children. The audit log keeps its calls, without their text
#[utoipa::path(
    delete, path = "/v1/runs/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "Erased", body = RunDeleted))
)]
async fn delete_run(
    Authed(api, caller): Authed,
    Path(id): Path<RunId>,
) -> Result<Json<RunDeleted>, ApiError> {
    let (id, erased) = api.service.delete(&caller, &id).await?;
    Ok(Json(RunDeleted { id, erased }))
}
