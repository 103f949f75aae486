//! The audit log: calls of writing tools, how they ended, people's decisions, and changes to permanent memory.

use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::auth::Authed;
use super::read::{QueryParams, page_size};
use super::{ApiError, RouteGroup};
use crate::service::AuditLine;

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(read_audit_log))]
    struct Docs;

    (Router::new().route("/v1/audit", get(read_audit_log)), Docs::openapi())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct AuditParams {
    /// A time, such as the previous page's `next`.
    before: Option<u64>,
    /// A page may exceed this to include all of its last millisecond.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct AuditPage {
    /// Events, each with its `run` and the `caller` who started that, and changes, each with its `scope`.
    #[schema(value_type = Vec<Object>)]
    entries: Vec<AuditLine>,
    next: Option<u64>,
}

/// Read the audit log, newest first
#[utoipa::path(
    get, path = "/v1/audit", params(AuditParams),
    responses((status = 200, description = "A page", body = AuditPage))
)]
async fn read_audit_log(
    Authed(api, caller): Authed,
    QueryParams(paging): QueryParams<AuditParams>,
) -> Result<Json<AuditPage>, ApiError> {
    let limit = page_size(paging.limit)?;
    let entries = api.service.audit(&caller, paging.before, limit).await?;
    let next = entries.last().filter(|_| entries.len() >= limit).map(|last| last.at());
    Ok(Json(AuditPage { entries, next }))
}
