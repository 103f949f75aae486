//! Exports memory as a file, and imports it as a file or in batches.

use axum::extract::Request;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{BoxError, Json, Router};
use futures_util::{StreamExt, future, stream};
use orkas_core::run::Scope;
use utoipa::OpenApi;

use super::auth::Authed;
use super::read::{Body, Path, read_body};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::memory::browse::ItemQuery;
use crate::memory::transfer::{Batch, ImportCounts, export_header, export_lines};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(export_scope, upload_file, add_items))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/memory/{scope}/export", get(export_scope))
        .route("/v1/memory/{scope}/upload", post(upload_file))
        .route("/v1/memory/{scope}/items", post(add_items));
    (routes, Docs::openapi())
}

/// Export a scope with its history
#[utoipa::path(
    get, path = "/v1/memory/{scope}/export", params(("scope" = String, Path)),
    responses((status = 200, description = "A head line, then an item on each", body = String, content_type = "application/jsonl"))
)]
async fn export_scope(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
) -> Result<impl IntoResponse, ApiError> {
    let waiting = api.service.memory(&caller, Role::Viewer, &scope)?.backlog(Some(&scope)).await?;
    let head = stream::once(future::ok(export_header(&scope, waiting)));
    // An error breaks the connection, so that a partial export is not mistaken for a complete one.
    let pages = stream::try_unfold(Some(ItemQuery::for_export(None)), move |listing| {
        let (api, caller, scope) = (api.clone(), caller.clone(), scope.clone());
        async move {
            let Some(listing) = listing else { return Ok::<_, BoxError>(None) };
            let page = api.service.memory(&caller, Role::Viewer, &scope)?.list(&scope, listing).await?;
            Ok(Some((export_lines(&page.items), page.next.map(|id| ItemQuery::for_export(Some(id))))))
        }
    });
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], axum::body::Body::from_stream(head.chain(pages))))
}

/// Import a file: an export, or a log of OpenAI messages
#[utoipa::path(
    post, path = "/v1/memory/{scope}/upload", params(("scope" = String, Path)), request_body(content = String, content_type = "application/jsonl"),
    responses((status = 200, description = "Stored", body = ImportCounts), (status = "default", description = "Refused. A bad line is named, and nothing is stored", body = ApiError))
)]
async fn upload_file(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    request: Request,
) -> Result<Json<ImportCounts>, ApiError> {
    let memory = api.service.memory(&caller, Role::Runner, &scope)?;
    Ok(Json(memory.import_file(&scope, read_body(request, &api).await?).await?))
}

/// Add items as they are, such as part of an export
#[utoipa::path(
    post, path = "/v1/memory/{scope}/items", params(("scope" = String, Path)), request_body = Batch,
    responses((status = 200, description = "Stored", body = ImportCounts))
)]
async fn add_items(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(batch): Body<Batch>,
) -> Result<Json<ImportCounts>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Runner, &scope)?.import_batch(&scope, batch).await?))
}
