//! The routes for an open conversation: the note for a model call, its turns, and its session.

use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use orkas_core::run::{MemoryBinding, RecallRequest, Scope};
use orkas_shared::headers::{MEMORY, TASK};
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};

use super::auth::Authed;
use super::read::{Body, Path};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::memory::inject::Note;
use crate::memory::short::{Edit, Session};
use crate::memory::{Item, Message};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(recall_for_call, record_turns, read_session, edit_session, end_session))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/memory/{scope}/recall", post(recall_for_call))
        .route("/v1/memory/{scope}/turns", post(record_turns))
        .route(
            "/v1/memory/{scope}/sessions/{session}",
            get(read_session).patch(edit_session).delete(end_session),
        );
    (routes, Docs::openapi())
}

/// Reads a chat client's scope and session, from the same headers as the gateway.
pub fn memory_binding(headers: &HeaderMap) -> Result<MemoryBinding, ApiError> {
    let text = |name: &str| {
        let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
        text.map_err(|_| ApiError::invalid(format!("{name} must be UTF-8")))
    };
    let Some(scope) = text(MEMORY)? else { return Ok(MemoryBinding::default()) };
    let scope = scope.parse::<Scope>().map_err(|cause| ApiError::invalid(format!("{MEMORY}: {cause}")))?;
    Ok(MemoryBinding { scope: Some(scope), session: text(TASK)?.map(str::to_owned) })
}

/// Get the note that a model call should have, from all three tiers
#[utoipa::path(
    post, path = "/v1/memory/{scope}/recall", params(("scope" = String, Path)), request_body = RecallRequest,
    responses((status = 200, description = "The note", body = Note))
)]
async fn recall_for_call(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(recall): Body<RecallRequest>,
) -> Result<Json<Note>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Viewer, &scope)?.note(&scope, recall).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTurns {
    session: String,
    /// One without an id is always new.
    #[serde(deserialize_with = "super::read::messages")]
    messages: Vec<Message>,
}

#[derive(Serialize, ToSchema)]
struct TurnsRecorded {
    added: usize,
}

/// Add turns to a session that goes on
#[utoipa::path(
    post, path = "/v1/memory/{scope}/turns", params(("scope" = String, Path)), request_body = NewTurns,
    responses((status = 200, description = "Stored", body = TurnsRecorded))
)]
async fn record_turns(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(NewTurns { session, mut messages }): Body<NewTurns>,
) -> Result<Json<TurnsRecorded>, ApiError> {
    let memory = api.service.memory(&caller, Role::Runner, &scope)?;
    for message in &mut messages {
        message.id.get_or_insert_with(|| uuid::Uuid::now_v7().to_string());
    }
    Ok(Json(TurnsRecorded { added: memory.record_turns(&scope, &session, messages).await? }))
}

/// Read a session's last turns, task stack and variables
#[utoipa::path(
    get, path = "/v1/memory/{scope}/sessions/{session}", params(("scope" = String, Path), ("session" = String, Path)),
    responses((status = 200, description = "Empty once it has expired", body = Session))
)]
async fn read_session(
    Authed(api, caller): Authed,
    Path((scope, session)): Path<(Scope, String)>,
) -> Result<Json<Session>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Viewer, &scope)?.short.session(&scope, &session).await?))
}

/// Change a session's task stack and variables, once for each `Idempotency-Key`
#[utoipa::path(
    patch, path = "/v1/memory/{scope}/sessions/{session}", request_body = Edit,
    params(("scope" = String, Path), ("session" = String, Path)),
    responses((status = 200, description = "The session", body = Session))
)]
async fn edit_session(
    Authed(api, caller): Authed,
    Path((scope, session)): Path<(Scope, String)>,
    headers: HeaderMap,
    Body(edit): Body<Edit>,
) -> Result<Json<Session>, ApiError> {
    let memory = api.service.memory(&caller, Role::Runner, &scope)?;
    let key = match headers.get("idempotency-key") {
        Some(key) => Item::derive_id("edit", &[&String::from_utf8_lossy(key.as_bytes())]),
        None => uuid::Uuid::now_v7().to_string(),
    };
    Ok(Json(memory.short.edit(&scope, &session, &key, &edit).await?))
}

/// End a session, which has it consolidated now
#[utoipa::path(
    delete, path = "/v1/memory/{scope}/sessions/{session}", params(("scope" = String, Path), ("session" = String, Path)),
    responses((status = 200, description = "The session, now empty", body = Session))
)]
async fn end_session(
    Authed(api, caller): Authed,
    Path((scope, session)): Path<(Scope, String)>,
) -> Result<Json<Session>, ApiError> {
    api.service.memory(&caller, Role::Runner, &scope)?.end_session(&scope, &session).await?;
    Ok(Json(Session::default()))
}
