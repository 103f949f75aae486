//! Proposals for permanent memory, and people's decisions on them.

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use orkas_core::run::Scope;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::guard::Asker;
use super::read::{Body, Path, Query, page_size};
use super::{Group, Problem, Shared};
use crate::access::Role;
use crate::memory::permanent::{Author, Proposal, Suggestion, Version};

pub fn group() -> Group {
    #[derive(OpenApi)]
    #[openapi(paths(list_proposals, propose_document, approve_proposal, reject_proposal))]
    struct Part;

    let routes = Router::new()
        .route("/v1/memory-proposals", get(list_proposals))
        .route("/v1/memory/{scope}/proposals", post(propose_document))
        .route("/v1/memory/{scope}/proposals/{id}/approve", post(approve_proposal))
        .route("/v1/memory/{scope}/proposals/{id}/reject", post(reject_proposal));
    (routes, Part::openapi())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Wanted {
    /// Only this scope and those under it.
    #[param(value_type = Option<String>)]
    scope: Option<Scope>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Proposals {
    proposals: Vec<Proposal>,
}

/// List the proposals that wait, in the scopes that the caller reaches
#[utoipa::path(
    get, path = "/v1/memory-proposals", params(Wanted),
    responses((status = 200, description = "Oldest first", body = Proposals), (status = "default", description = "Refused", body = Problem))
)]
async fn list_proposals(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Query(Wanted { scope, limit }): Query<Wanted>,
) -> Result<Json<Proposals>, Problem> {
    Ok(Json(Proposals {
        proposals: api.service.proposals(&caller, scope.as_ref(), page_size(limit)?).await?,
    }))
}

#[derive(Serialize, ToSchema)]
struct ProposalNamed {
    id: String,
}

/// Propose a document. It changes nothing until it is approved
#[utoipa::path(
    post, path = "/v1/memory/{scope}/proposals", params(("scope" = String, Path)), request_body = Suggestion,
    responses((status = 200, description = "Recorded", body = ProposalNamed), (status = "default", description = "Refused", body = Problem))
)]
async fn propose_document(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path(scope): Path<Scope>,
    Body(suggestion): Body<Suggestion>,
) -> Result<Json<ProposalNamed>, Problem> {
    let permanent = &api.service.memory(&caller, Role::Runner, &scope)?.permanent;
    Ok(Json(ProposalNamed {
        id: permanent.propose(Author::person(&caller), None, &scope, suggestion).await?,
    }))
}

/// Approve a proposal, which makes it its document's next version
#[utoipa::path(
    post, path = "/v1/memory/{scope}/proposals/{id}/approve", params(("scope" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "The new version", body = Version), (status = "default", description = "Refused", body = Problem))
)]
async fn approve_proposal(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path((scope, id)): Path<(Scope, String)>,
) -> Result<Json<Version>, Problem> {
    let permanent = &api.service.memory(&caller, Role::Approver, &scope)?.permanent;
    Ok(Json(permanent.approve(Author::person(&caller), &scope, &id).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ProposalObjection {
    #[serde(default)]
    reason: String,
}

/// Reject a proposal
#[utoipa::path(
    post, path = "/v1/memory/{scope}/proposals/{id}/reject", request_body = ProposalObjection,
    params(("scope" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "Recorded", body = ProposalNamed), (status = "default", description = "Refused", body = Problem))
)]
async fn reject_proposal(
    State(api): State<Shared>,
    Asker(caller): Asker,
    Path((scope, id)): Path<(Scope, String)>,
    Body(ProposalObjection { reason }): Body<ProposalObjection>,
) -> Result<Json<ProposalNamed>, Problem> {
    let permanent = &api.service.memory(&caller, Role::Approver, &scope)?.permanent;
    permanent.reject(Author::person(&caller), &scope, &id, &reason).await?;
    Ok(Json(ProposalNamed { id }))
}
