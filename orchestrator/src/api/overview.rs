//! The routes behind the console's pages that belong to no other group.

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use orkas_core::run::RunId;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{IntoParams, OpenApi};

use super::auth::Authed;
use super::large::LargeJson;
use super::read::{Path, QueryParams};
use super::{ApiError, RouteGroup};
use crate::access::Role;
use crate::console::GatewayReport;
use crate::service::{Inbox, require_unscoped_admin};

const MAX_DAYS: i32 = 366;

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(show_caller, list_approvals, show_spec, report_gateway))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/caller", get(show_caller))
        .route("/v1/approvals", get(list_approvals))
        .route("/v1/runs/{id}/spec", get(show_spec))
        .route("/v1/gateway", get(report_gateway));
    (routes, Docs::openapi())
}

/// See whose token this is
#[utoipa::path(
    get, path = "/v1/caller",
    responses((status = 200, description = "`name`, `roles` with those that they include, and `scopes` if it has only some", body = Object))
)]
async fn show_caller(Authed(_, caller): Authed) -> Json<Value> {
    let all = [Role::Viewer, Role::Runner, Role::Approver, Role::Callback, Role::Admin];
    let roles: Vec<_> = all.into_iter().filter(|role| caller.has_role(*role)).collect();
    Json(json!({"name": caller.name, "roles": roles, "scopes": caller.grant.scopes}))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct InboxParams {
    /// The previous page's `next`.
    after: Option<String>,
}

/// List the nodes that wait for a person
#[utoipa::path(
    get, path = "/v1/approvals", params(InboxParams),
    responses((status = 200, description = "A page", body = Inbox))
)]
async fn list_approvals(
    Authed(api, caller): Authed,
    QueryParams(InboxParams { after }): QueryParams<InboxParams>,
) -> Result<LargeJson<Inbox>, ApiError> {
    Ok(LargeJson(api.service.inbox(&caller, after.as_deref()).await?))
}

/// Show what a run was started with: its own copy of the flow, its grant and its budget
#[utoipa::path(
    get, path = "/v1/runs/{id}/spec", params(("id" = String, Path)),
    responses((status = 200, description = "As in the run's first event", body = Object))
)]
async fn show_spec(Authed(api, caller): Authed, Path(id): Path<RunId>) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!(api.service.spec(&caller, &id).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ReportParams {
    /// How many days of usage, with today. The default is 30.
    days: Option<i32>,
}

/// Report the gateway's spend, savings, budgets and breakers
#[utoipa::path(
    get, path = "/v1/gateway", params(ReportParams),
    responses((status = 200, description = "The report", body = GatewayReport))
)]
async fn report_gateway(
    Authed(api, caller): Authed,
    QueryParams(ReportParams { days }): QueryParams<ReportParams>,
) -> Result<Json<GatewayReport>, ApiError> {
    require_unscoped_admin(&caller)?;
    let admin = api.gateway.as_ref().ok_or_else(|| {
        let cause = "set gateway.admin_url to the gateway's admin port, such as http://127.0.0.1:6741";
        ApiError::new(StatusCode::NOT_FOUND, "not_configured", cause)
    })?;
    let days @ 1..=MAX_DAYS = days.unwrap_or(30) else {
        return Err(ApiError::invalid(format!("days must be from 1 to {MAX_DAYS}")));
    };
    let since = TimeZone::UTC.to_datetime(Timestamp::now()).date().saturating_sub((days - 1).days());
    let report = admin.report(since).await;
    report.map(Json).map_err(|cause| ApiError::new(StatusCode::BAD_GATEWAY, "gateway_unavailable", cause))
}
