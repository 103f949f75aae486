//! Lists, shows, corrects and forgets what is remembered.

use axum::routing::{delete, get, post};
use axum::{Json, Router};
use orkas_core::run::Scope;
use serde::Deserialize;
use utoipa::{IntoParams, OpenApi};

use super::auth::Authed;
use super::read::{Body, Path, QueryParams, page_size};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::memory::Item;
use crate::memory::amend::{Correction, ForgetPreview, ForgetRequest, Forgotten};
use crate::memory::browse::{EventQuery, ItemDetail, ItemPage, ItemQuery, ScopePage};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(
        list_scopes,
        list_items,
        list_events,
        show_item,
        correct_item,
        preview_forget,
        forget_items,
        forget_scope
    ))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/memory", get(list_scopes))
        .route("/v1/memory/{scope}", delete(forget_scope))
        .route("/v1/memory/{scope}/items", get(list_items))
        .route("/v1/memory/{scope}/items/{id}", get(show_item))
        .route("/v1/memory/{scope}/items/{id}/correct", post(correct_item))
        .route("/v1/memory/{scope}/events", get(list_events))
        .route("/v1/memory/{scope}/forget/preview", post(preview_forget))
        .route("/v1/memory/{scope}/forget", post(forget_items));
    (routes, Docs::openapi())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ScopeParams {
    /// The previous page's `next`.
    #[param(value_type = Option<String>)]
    after: Option<Scope>,
    limit: Option<usize>,
}

/// List the scopes, by name
#[utoipa::path(
    get, path = "/v1/memory", params(ScopeParams),
    responses((status = 200, description = "A page", body = ScopePage))
)]
async fn list_scopes(
    Authed(api, caller): Authed,
    QueryParams(paging): QueryParams<ScopeParams>,
) -> Result<Json<ScopePage>, ApiError> {
    let memory = api.service.memory_of_all_scopes(&caller, Role::Viewer)?;
    Ok(Json(memory.scopes(paging.after.as_ref(), page_size(paging.limit)?).await?))
}

/// List a scope's facts, events, summaries and turns
#[utoipa::path(
    get, path = "/v1/memory/{scope}/items", params(("scope" = String, Path), ItemQuery),
    responses((status = 200, description = "A page", body = ItemPage))
)]
async fn list_items(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    QueryParams(listing): QueryParams<ItemQuery>,
) -> Result<Json<ItemPage>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Viewer, &scope)?.list(&scope, listing).await?))
}

/// List a scope's events by time and kind, newest first
#[utoipa::path(
    get, path = "/v1/memory/{scope}/events", params(("scope" = String, Path), EventQuery),
    responses((status = 200, description = "A page. An event's kind is its `topic`", body = ItemPage))
)]
async fn list_events(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    QueryParams(listing): QueryParams<EventQuery>,
) -> Result<Json<ItemPage>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Viewer, &scope)?.list(&scope, listing.into()).await?))
}

/// Show an item with its source messages and its history
#[utoipa::path(
    get, path = "/v1/memory/{scope}/items/{id}", params(("scope" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "The item", body = ItemDetail))
)]
async fn show_item(
    Authed(api, caller): Authed,
    Path((scope, id)): Path<(Scope, String)>,
) -> Result<Json<ItemDetail>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Viewer, &scope)?.detail(&scope, &id).await?))
}

/// Supersede a fact, an event or a summary
#[utoipa::path(
    post, path = "/v1/memory/{scope}/items/{id}/correct", params(("scope" = String, Path), ("id" = String, Path)), request_body = Correction,
    responses((status = 200, description = "The new item", body = Item))
)]
async fn correct_item(
    Authed(api, caller): Authed,
    Path((scope, id)): Path<(Scope, String)>,
    Body(correction): Body<Correction>,
) -> Result<Json<Item>, ApiError> {
    let item = api.service.memory(&caller, Role::Runner, &scope)?.correct(&scope, &id, correction).await?;
    tracing::info!(caller = caller.name, %scope, item = item.id, "memory corrected");
    Ok(Json(item))
}

/// List what forgetting these items would erase and what would stay, and change nothing
#[utoipa::path(
    post, path = "/v1/memory/{scope}/forget/preview", params(("scope" = String, Path)), request_body = ForgetRequest,
    responses((status = 200, description = "Both lists", body = ForgetPreview))
)]
async fn preview_forget(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(forgetting): Body<ForgetRequest>,
) -> Result<Json<ForgetPreview>, ApiError> {
    Ok(Json(api.service.memory(&caller, Role::Viewer, &scope)?.preview_forget(&scope, &forgetting).await?))
}

/// Erase items for good, with all that was derived from them
#[utoipa::path(
    post, path = "/v1/memory/{scope}/forget", params(("scope" = String, Path)), request_body = ForgetRequest,
    responses((status = 200, description = "Erased", body = Forgotten))
)]
async fn forget_items(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(forgetting): Body<ForgetRequest>,
) -> Result<Json<Forgotten>, ApiError> {
    let forgotten = api.service.memory(&caller, Role::Runner, &scope)?.forget(&scope, forgetting).await?;
    tracing::info!(caller = caller.name, %scope, items = forgotten.forgotten, "memory forgotten");
    Ok(Json(forgotten))
}

/// Erase a whole scope for good, in all three tiers and with its runs. Scopes under it stay
#[utoipa::path(
    delete, path = "/v1/memory/{scope}", params(("scope" = String, Path)),
    responses((status = 200, description = "Erased", body = Forgotten))
)]
async fn forget_scope(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
) -> Result<Json<Forgotten>, ApiError> {
    Ok(Json(api.service.forget_scope(&caller, &scope).await?))
}
