//! Proposals for permanent memory, and people's decisions on them.

use axum::routing::{get, post};
use axum::{Json, Router};
use orkas_core::run::Scope;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::auth::Authed;
use super::read::{Body, Path, QueryParams, page_size};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::memory::permanent::{Author, DocumentVersion, Proposal, ProposalRequest};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(list_proposals, propose_document, approve_proposal, reject_proposal))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/memory-proposals", get(list_proposals))
        .route("/v1/memory/{scope}/proposals", post(propose_document))
        .route("/v1/memory/{scope}/proposals/{id}/approve", post(approve_proposal))
        .route("/v1/memory/{scope}/proposals/{id}/reject", post(reject_proposal));
    (routes, Docs::openapi())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ProposalParams {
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
    get, path = "/v1/memory-proposals", params(ProposalParams),
    responses((status = 200, description = "Oldest first", body = Proposals))
)]
async fn list_proposals(
    Authed(api, caller): Authed,
    QueryParams(ProposalParams { scope, limit }): QueryParams<ProposalParams>,
) -> Result<Json<Proposals>, ApiError> {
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
    post, path = "/v1/memory/{scope}/proposals", params(("scope" = String, Path)), request_body = ProposalRequest,
    responses((status = 200, description = "Recorded", body = ProposalNamed))
)]
async fn propose_document(
    Authed(api, caller): Authed,
    Path(scope): Path<Scope>,
    Body(suggestion): Body<ProposalRequest>,
) -> Result<Json<ProposalNamed>, ApiError> {
    let permanent = &api.service.memory(&caller, Role::Runner, &scope)?.permanent;
    Ok(Json(ProposalNamed {
        id: permanent.propose(Author::person(&caller), None, &scope, suggestion).await?,
    }))
}

/// Approve a proposal, which makes it its document's next version
#[utoipa::path(
    post, path = "/v1/memory/{scope}/proposals/{id}/approve", params(("scope" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "The new version", body = DocumentVersion))
)]
async fn approve_proposal(
    Authed(api, caller): Authed,
    Path((scope, id)): Path<(Scope, String)>,
) -> Result<Json<DocumentVersion>, ApiError> {
    let permanent = &api.service.memory(&caller, Role::Approver, &scope)?.permanent;
    Ok(Json(permanent.approve(Author::person(&caller), &scope, &id).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ProposalObjection)]
struct RejectProposalRequest {
    #[serde(default)]
    reason: String,
}

/// Reject a proposal
#[utoipa::path(
    post, path = "/v1/memory/{scope}/proposals/{id}/reject", request_body = RejectProposalRequest,
    params(("scope" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "Recorded", body = ProposalNamed))
)]
async fn reject_proposal(
    Authed(api, caller): Authed,
    Path((scope, id)): Path<(Scope, String)>,
    Body(RejectProposalRequest { reason }): Body<RejectProposalRequest>,
) -> Result<Json<ProposalNamed>, ApiError> {
    let permanent = &api.service.memory(&caller, Role::Approver, &scope)?.permanent;
    permanent.reject(Author::person(&caller), &scope, &id, &reason).await?;
    Ok(Json(ProposalNamed { id }))
}
