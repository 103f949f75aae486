//! Puts sessions into memory, and searches it.

use axum::routing::{get, post};
use axum::{Json, Router};
use orkas_core::run::Scope;
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};

use super::auth::Authed;
use super::read::{Body, Path};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::memory::{Hit, IndexStatus, Message, Query};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(import_session, search_memory, read_index_status))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/memory/{scope}/import", post(import_session))
        .route("/v1/memory/{scope}/search", post(search_memory))
        .route("/v1/memory-index", get(read_index_status));
    (routes, Docs::openapi())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PastSession {
    /// Names the session, so that a later import can add to it.
    session: Option<String>,
    #[serde(deserialize_with = "super::read::messages")]
    messages: Vec<Message>,
}

#[derive(Serialize, ToSchema)]
struct SessionImported {
    added: usize,
    /// How many messages were there already, had been forgotten, or have no text.
    skipped: usize,
}

/// Take in one past session. It can be searched on return
#[utoipa::path(
    post, path = "/v1/memory/{scope}/import", params(("scope" = String, Path)), request_body = PastSession,
    responses((status = 200, description = "Stored", body = SessionImported))
)]
async fn import_session(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(past): Body<PastSession>,
) -> Result<Json<SessionImported>, ApiError> {
    let (memory, sent) = (api.service.memory(&caller, Role::Runner, &scope)?, past.messages.len());
    let added = memory.import(&scope, past.session.as_deref(), past.messages).await?;
    Ok(Json(SessionImported { added, skipped: sent - added }))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Found)]
struct SearchResults {
    /// Best first.
    results: Vec<Hit>,
}

/// Search one scope
#[utoipa::path(
    post, path = "/v1/memory/{scope}/search", params(("scope" = String, Path)), request_body = Query,
    responses((status = 200, description = "What was found", body = SearchResults))
)]
async fn search_memory(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(query): Body<Query>,
) -> Result<Json<SearchResults>, ApiError> {
    let results = api.service.memory(&caller, Role::Viewer, &scope)?.search(&scope, &query).await?;
    Ok(Json(SearchResults { results }))
}

/// See how far embedding has got, over all scopes
#[utoipa::path(
    get, path = "/v1/memory-index",
    responses((status = 200, description = "Null with no embedder", body = Option<IndexStatus>))
)]
async fn read_index_status(Authed(api, caller): Authed) -> Result<Json<Option<IndexStatus>>, ApiError> {
    Ok(Json(api.service.memory_of_all_scopes(&caller, Role::Viewer)?.index_status().await?))
}
