//! Answers a node that waits. `{node}` is its name, or `NAME[INDEX]` for one item of a list.

use axum::routing::post;
use axum::{Json, Router};
use orkas_core::run::{RunId, Signal, Slot};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{OpenApi, ToSchema};

use super::auth::Authed;
use super::read::{Body, Path};
use super::runs::Accepted;
use super::{ApiError, RouteGroup};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(approve_node, reject_node, resend_write, call_back))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/runs/{id}/nodes/{node}/approve", post(approve_node))
        .route("/v1/runs/{id}/nodes/{node}/reject", post(reject_node))
        .route("/v1/runs/{id}/nodes/{node}/resend", post(resend_write))
        .route("/v1/runs/{id}/nodes/{node}/callback", post(call_back));
    (routes, Docs::openapi())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// For an agent's call, the arguments to use instead. For any other node, a value to include in its output.
    #[serde(default)]
    data: Value,
}

/// Approve what a node asks
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/approve", request_body = Approval,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted))
)]
async fn approve_node(
    Authed(api, caller): Authed,
    Path((id, node)): Path<(RunId, String)>,
    Body(Approval { data }): Body<Approval>,
) -> Result<Json<Accepted>, ApiError> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Approve { slot, by, data: data.into() }).await?;
    Ok(Json(Accepted { id }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Objection)]
struct RejectNodeRequest {
    #[serde(default)]
    reason: String,
}

/// Reject what a node asks, which fails it
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/reject", request_body = RejectNodeRequest,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted))
)]
async fn reject_node(
    Authed(api, caller): Authed,
    Path((id, node)): Path<(RunId, String)>,
    Body(RejectNodeRequest { reason }): Body<RejectNodeRequest>,
) -> Result<Json<Accepted>, ApiError> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Reject { slot, by, reason }).await?;
    Ok(Json(Accepted { id }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resend {
    /// The node's `wait.attempt`. If another attempt is in doubt by now, nothing is sent.
    attempt: u32,
}

/// Send an uncertain write again, once
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/resend", request_body = Resend,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted))
)]
async fn resend_write(
    Authed(api, caller): Authed,
    Path((id, node)): Path<(RunId, String)>,
    Body(Resend { attempt }): Body<Resend>,
) -> Result<Json<Accepted>, ApiError> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Resend { slot, by, attempt }).await?;
    Ok(Json(Accepted { id }))
}

/// Give a callback node its output, which is the whole body
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/callback", request_body = Value,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted))
)]
async fn call_back(
    Authed(api, caller): Authed,
    Path((id, node)): Path<(RunId, String)>,
    Body(data): Body<Value>,
) -> Result<Json<Accepted>, ApiError> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Callback { slot, by, data: data.into() }).await?;
    Ok(Json(Accepted { id }))
}
