//! Exports and imports runs.

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use orkas_core::run::RunId;
use utoipa::OpenApi;

use super::auth::Authed;
use super::read::{Body, Path};
use super::runs::Accepted;
use super::{ApiError, RouteGroup};
use crate::service::Snapshot;

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(export_run, undo_export, import_run))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/runs/{id}/export", post(export_run).delete(undo_export))
        .route("/v1/runs/import", post(import_run));
    (routes, Docs::openapi())
}

/// Stop a run and its children here, and give their snapshot
#[utoipa::path(
    post, path = "/v1/runs/{id}/export", params(("id" = String, Path)),
    responses((status = 200, description = "The snapshot", body = Snapshot))
)]
async fn export_run(Authed(api, caller): Authed, Path(id): Path<RunId>) -> Result<Json<Snapshot>, ApiError> {
    Ok(Json(api.service.export(&caller, &id).await?))
}

/// Let an exported run go on here after all
#[utoipa::path(
    delete, path = "/v1/runs/{id}/export", params(("id" = String, Path)),
    responses((status = 200, description = "It goes on", body = Accepted))
)]
async fn undo_export(Authed(api, caller): Authed, Path(id): Path<RunId>) -> Result<Json<Accepted>, ApiError> {
    api.service.undo_export(&caller, &id).await?;
    Ok(Json(Accepted { id }))
}

/// Take in a snapshot, and go on with its run
#[utoipa::path(
    post, path = "/v1/runs/import", request_body = Snapshot,
    responses(
        (status = 201, description = "The run is durable here", body = Accepted),
        (status = 200, description = "It was imported before", body = Accepted),
    )
)]
async fn import_run(
    Authed(api, caller): Authed,
    Body(snapshot): Body<Snapshot>,
) -> Result<(StatusCode, Json<Accepted>), ApiError> {
    let (id, is_new) = api.service.import(&caller, snapshot).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(Accepted { id })))
}
