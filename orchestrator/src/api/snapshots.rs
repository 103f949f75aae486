//! Exports and imports runs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use orkas_core::run::RunId;
use utoipa::OpenApi;

use super::guard::Asker;
use super::read::{Body, Path};
use super::runs::Accepted;
use super::{Group, Problem, Shared};
use crate::service::Snapshot;

pub fn group() -> Group {
    #[derive(OpenApi)]
    #[openapi(paths(export_run, undo_export, import_run))]
    struct Part;

    let routes = Router::new()
        .route("/v1/runs/{id}/export", post(export_run).delete(undo_export))
        .route("/v1/runs/import", post(import_run));
    (routes, Part::openapi())
}

/// Stop a run and its children here, and give their snapshot
#[utoipa::path(
    post, path = "/v1/runs/{id}/export", params(("id" = String, Path)),
    responses((status = 200, description = "The snapshot", body = Snapshot), (status = "default", description = "Refused", body = Problem))
)]
async fn export_run(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path(id): Path<RunId>,
) -> Result<Json<Snapshot>, Problem> {
    Ok(Json(api.service.export(&caller, &id).await?))
}

/// Let an exported run go on here after all
#[utoipa::path(
    delete, path = "/v1/runs/{id}/export", params(("id" = String, Path)),
    responses((status = 200, description = "It goes on", body = Accepted), (status = "default", description = "Refused", body = Problem))
)]
async fn undo_export(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path(id): Path<RunId>,
) -> Result<Json<Accepted>, Problem> {
    api.service.undo_export(&caller, &id).await?;
    Ok(Json(Accepted { id }))
}

/// Take in a snapshot, and go on with its run
#[utoipa::path(
    post, path = "/v1/runs/import", request_body = Snapshot,
    responses(
        (status = 201, description = "The run is durable here", body = Accepted),
        (status = 200, description = "It was imported before", body = Accepted),
        (status = "default", description = "Refused", body = Problem),
    )
)]
async fn import_run(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Body(snapshot): Body<Snapshot>,
) -> Result<(StatusCode, Json<Accepted>), Problem> {
    let (id, is_new) = api.service.import(&caller, snapshot).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(Accepted { id })))
}
