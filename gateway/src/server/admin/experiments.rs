//! `/rollouts` and `/holdouts`: their reports, and an operator's actions.

use bytes::Bytes;
use http::{Method, Response, StatusCode};

use super::usage::parse_choice;
use super::{AdminError, text_reply};
use crate::gateway::Gateway;
use crate::rollout::overview::{self, ReportFormat};
use crate::rollout::{self, ActionError};
use crate::{holdout, print};

pub(super) async fn rollouts(
    gateway: &Gateway,
    method: &Method,
    path: &[&str],
    query: &str,
) -> Result<Response<Bytes>, AdminError> {
    let format = parse_format(query)?;
    let (config, rollouts) = (gateway.config.load_full(), &gateway.rollouts);
    let route = match (method, path) {
        (&Method::GET, []) => None,
        // A route's name may have slashes in it.
        (&Method::POST, [route @ .., action]) if !route.is_empty() => {
            let (route, action) = (route.join("/"), parse_choice(action).map_err(AdminError::invalid)?);
            rollout::apply_action(&rollouts.store, &config, &route, action).await?;
            Some(route)
        }
        _ => {
            let routes = "rollouts are at GET /rollouts and POST /rollouts/ROUTE/ACTION";
            return Err(AdminError(StatusCode::NOT_FOUND, routes.to_owned()));
        }
    };
    // Syncing adds this replica's latest calls to the report, and applies the action here before the reply.
    rollouts.sync(&config).await;
    let text = overview::render(&rollouts.store, &config, route.as_deref(), format).await;
    Ok(report_reply(text.map_err(AdminError::unavailable)?, format))
}

pub(super) async fn holdouts(gateway: &Gateway, query: &str) -> Result<Response<Bytes>, AdminError> {
    let format = parse_format(query)?;
    // Saving first makes the report include this replica's latest calls.
    gateway.holdouts.save().await;
    let text =
        holdout::overview::render(&gateway.holdouts.samples, &gateway.config.load_full(), format).await;
    Ok(report_reply(text.map_err(AdminError::unavailable)?, format))
}

fn parse_format(query: &str) -> Result<ReportFormat, AdminError> {
    let mut format = ReportFormat::Json;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let chosen = if name == "format" {
            parse_choice(&value)
        } else {
            Err("the only parameter is `format`".to_owned())
        };
        format = chosen.map_err(|cause| AdminError::invalid(format!("{name}: {cause}")))?;
    }
    Ok(format)
}

fn report_reply(text: String, format: ReportFormat) -> Response<Bytes> {
    let shown_as = if format == ReportFormat::Json { print::Format::Json } else { print::Format::Table };
    text_reply(shown_as.content_type(), text)
}

impl From<ActionError> for AdminError {
    fn from(error: ActionError) -> Self {
        let status = match error {
            ActionError::NotFound(_) => StatusCode::NOT_FOUND,
            ActionError::NoNextStage(_) => StatusCode::CONFLICT,
            ActionError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}
