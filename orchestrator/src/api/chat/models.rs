//! The model names under which agents and flows are served.

use axum::Json;
use axum::http::StatusCode;
use orkas_core::flow::Library;
use orkas_core::run::FlowDefinition;
use orkas_shared::config::did_you_mean;
use serde_json::{Value, json};

use crate::api::ApiError;
use crate::api::auth::Authed;
use crate::api::read::Path;

pub enum ChatModel<'a> {
    Agent(&'a str),
    Flow(&'a str, &'a FlowDefinition),
}

impl<'a> ChatModel<'a> {
    pub fn find(flows: &'a Library, id: &'a str) -> Result<Self, ApiError> {
        let known = ids(flows);
        let found = match id.split_once('/') {
            Some(("flow", name)) => flows.find(name).map(|flow| Self::Flow(name, &flow.definition)),
            Some((_, name)) if known.iter().any(|known| known == id) => Some(Self::Agent(name)),
            _ => None,
        };
        found.ok_or_else(|| {
            let hint = did_you_mean(id, known.iter().map(String::as_str));
            let cause = format!("there is no model {id:?}; /v1/models lists the agents and flows{hint}");
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", cause)
        })
    }
}

fn ids(library: &Library) -> Vec<String> {
    let agents = library.agents.iter().map(|(name, _)| format!("agent/{name}"));
    agents.chain(library.names().map(|name| format!("flow/{name}"))).collect()
}

fn described(id: String) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": "orkas"})
}

/// List the agents and flows as models
#[utoipa::path(
    get, path = "/v1/models",
    responses((status = 200, description = "OpenAI's list of models", body = Object))
)]
pub async fn list_models(Authed(api, caller): Authed) -> Result<Json<Value>, ApiError> {
    let models: Value = ids(&*api.service.flows(&caller)?).into_iter().map(described).collect();
    Ok(Json(json!({"object": "list", "data": models})))
}

/// Show an agent or a flow as a model
#[utoipa::path(
    get, path = "/v1/models/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "OpenAI's model object", body = Object))
)]
pub async fn show_model(
    Authed(api, caller): Authed,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    ChatModel::find(&*api.service.flows(&caller)?, &id)?;
    Ok(Json(described(id)))
}
