//! Answers a node that waits. `{node}` is its name, or `NAME[INDEX]` for one item of a list.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use orkas_core::run::{RunId, Signal, Slot};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{OpenApi, ToSchema};

use super::guard::Asker;
use super::read::{Body, Path};
use super::runs::Accepted;
use super::{Group, Problem, Shared};

pub fn group() -> Group {
    #[derive(OpenApi)]
    #[openapi(paths(approve_node, reject_node, resend_write, call_back))]
    struct Part;

    let routes = Router::new()
        .route("/v1/runs/{id}/nodes/{node}/approve", post(approve_node))
        .route("/v1/runs/{id}/nodes/{node}/reject", post(reject_node))
        .route("/v1/runs/{id}/nodes/{node}/resend", post(resend_write))
        .route("/v1/runs/{id}/nodes/{node}/callback", post(call_back));
    (routes, Part::openapi())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// For an agent's call, the arguments to make it with instead. Otherwise it is passed on in the node's output.
    #[serde(default)]
    data: Value,
}

/// Approve what a node asks
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/approve", request_body = Approval,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted), (status = "default", description = "Refused", body = Problem))
)]
async fn approve_node(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path((id, node)): Path<(RunId, String)>,
    Body(Approval { data }): Body<Approval>,
) -> Result<Json<Accepted>, Problem> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Approve { slot, by, data: data.into() }).await?;
    Ok(Json(Accepted { id }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Objection {
    #[serde(default)]
    reason: String,
}

/// Reject what a node asks, which fails it
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/reject", request_body = Objection,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted), (status = "default", description = "Refused", body = Problem))
)]
async fn reject_node(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path((id, node)): Path<(RunId, String)>,
    Body(Objection { reason }): Body<Objection>,
) -> Result<Json<Accepted>, Problem> {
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
    responses((status = 200, description = "Recorded", body = Accepted), (status = "default", description = "Refused", body = Problem))
)]
async fn resend_write(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path((id, node)): Path<(RunId, String)>,
    Body(Resend { attempt }): Body<Resend>,
) -> Result<Json<Accepted>, Problem> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Resend { slot, by, attempt }).await?;
    Ok(Json(Accepted { id }))
}

/// Give a callback node its output, which is the whole body
#[utoipa::path(
    post, path = "/v1/runs/{id}/nodes/{node}/callback", request_body = Value,
    params(("id" = String, Path), ("node" = String, Path)),
    responses((status = 200, description = "Recorded", body = Accepted), (status = "default", description = "Refused", body = Problem))
)]
async fn call_back(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path((id, node)): Path<(RunId, String)>,
    Body(data): Body<Value>,
) -> Result<Json<Accepted>, Problem> {
    let slot = Slot::named(&node);
    api.service.signal(&caller, &id, |by| Signal::Callback { slot, by, data: data.into() }).await?;
    Ok(Json(Accepted { id }))
}
