//! What the daemon offers: its tools, its flows and agents, the check, and the schemas.

use axum::routing::{get, post};
use axum::{Json, Router};
use orkas_core::flow::{self, InputSchemas};
use orkas_core::run::Agent;
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::auth::Authed;
use super::read::Body;
use super::{ApiError, RouteGroup};
use crate::id::new_run_id;
use crate::service::{RunRequest, inventory};

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(list_tools, list_flows, list_agents, check_flow, flow_schema, describe_api))]
    struct Docs;

    let routes = Router::new()
        .route("/v1/tools", get(list_tools))
        .route("/v1/flows", get(list_flows))
        .route("/v1/agents", get(list_agents))
        .route("/v1/check", post(check_flow))
        .route("/v1/schema/flow", get(flow_schema))
        .route("/openapi.json", get(describe_api));
    (routes, Docs::openapi())
}

/// List the tools and MCP servers, with their health
#[utoipa::path(
    get, path = "/v1/tools",
    responses((status = 200, description = "`tools` and `servers`", body = Object))
)]
async fn list_tools(Authed(api, caller): Authed) -> Result<Json<Value>, ApiError> {
    Ok(Json(inventory(&*api.service.tools(&caller)?, &caller.grant)))
}

/// List the named flows and skills
#[utoipa::path(get, path = "/v1/flows", responses((status = 200, description = "`flows`", body = Object)))]
async fn list_flows(Authed(api, caller): Authed) -> Result<Json<Value>, ApiError> {
    let library = api.service.flows(&caller)?;
    let flows = library.flows().map(|named| {
        let flow = &named.definition;
        json!({
            "name": flow.name, "version": flow.version, "description": flow.description,
            "inputs": InputSchemas::of(flow).parameters(), "needs_scope": library.flow_needs_scope(flow),
        })
    });
    Ok(Json(json!({"flows": flows.collect::<Vec<_>>()})))
}

/// List the agents
#[utoipa::path(get, path = "/v1/agents", responses((status = 200, description = "`agents`", body = Object)))]
async fn list_agents(Authed(api, caller): Authed) -> Result<Json<Value>, ApiError> {
    let library = api.service.flows(&caller)?;
    let agents = library.agents.iter().map(|(name, agent)| {
        let Agent { description, model, tools, skills, workers, .. } = agent;
        json!({
            "name": name, "description": description, "model": model, "tools": tools, "skills": skills,
            "workers": workers, "needs_scope": library.agent_needs_scope(name),
        })
    });
    Ok(Json(json!({"agents": agents.collect::<Vec<_>>()})))
}

/// Check a flow, and its inputs if any are given, without running it
#[utoipa::path(
    post, path = "/v1/check", request_body = RunRequest,
    responses((status = 200, description = "Its `name` and number of `nodes`", body = Object))
)]
async fn check_flow(
    Authed(api, caller): Authed,
    Body(mut request): Body<RunRequest>,
) -> Result<Json<Value>, ApiError> {
    if request.goal.is_some() || request.planner.is_some() {
        let spec = api.service.build_spec(&caller, &new_run_id(), request).await?;
        return Ok(Json(json!({"name": spec.name, "nodes": 0})));
    }
    let inputs = request.inputs.take();
    let (flow, _) = api.service.check(&caller, request).await?;
    if !inputs.is_null() {
        flow::accept_inputs(&flow.work, inputs).map_err(ApiError::invalid)?;
    }
    Ok(Json(json!({"name": flow.name, "nodes": flow.nodes})))
}

/// The JSON Schema of a flow
#[utoipa::path(get, path = "/v1/schema/flow", security(()), responses((status = 200, description = "The schema", body = Object)))]
async fn flow_schema() -> Json<Value> {
    Json(flow::schema())
}

/// This document
#[utoipa::path(get, path = "/openapi.json", security(()), responses((status = 200, description = "The document", body = Object)))]
async fn describe_api() -> Json<utoipa::openapi::OpenApi> {
    Json(super::openapi())
}
