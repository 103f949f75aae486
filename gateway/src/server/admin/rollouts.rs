//! `/rollouts`: the report, and an operator's orders.

use bytes::Bytes;
use http::{Method, Response, StatusCode};

use super::usage::choice;
use super::{Problem, text_reply};
use crate::gateway::Gateway;
use crate::print;
use crate::rollout::overview::{self, Format};
use crate::rollout::{self, Unheeded};
use crate::state::StateError;

pub(super) async fn handle(
    gateway: &Gateway,
    method: &Method,
    path: &[&str],
    query: &str,
) -> Result<Response<Bytes>, Problem> {
    let format = format_of(query)?;
    let (config, rollouts) = (gateway.config.load_full(), &gateway.rollouts);
    let route = match (method, path) {
        (&Method::GET, []) => None,
        // A route's name may have slashes in it.
        (&Method::POST, [route @ .., order]) if !route.is_empty() => {
            let (route, order) = (route.join("/"), choice(order).map_err(Problem::invalid)?);
            rollout::command(&rollouts.archive, &config, &route, order).await?;
            Some(route)
        }
        _ => {
            let routes = "rollouts are at GET /rollouts and POST /rollouts/ROUTE/ORDER";
            return Err(Problem(StatusCode::NOT_FOUND, routes.to_owned()));
        }
    };
    // So that the report holds this replica's latest calls, and an order is in force here when it returns.
    rollouts.sync(&config).await;
    report_reply(overview::render(&rollouts.archive, &config, route.as_deref(), format).await, format)
}

pub(super) fn format_of(query: &str) -> Result<Format, Problem> {
    let mut format = Format::Json;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let chosen = if name == "format" { choice(&value) } else { Err("only `format` is taken".to_owned()) };
        format = chosen.map_err(|cause| Problem::invalid(format!("{name}: {cause}")))?;
    }
    Ok(format)
}

pub(super) fn report_reply(
    text: Result<String, StateError>,
    format: Format,
) -> Result<Response<Bytes>, Problem> {
    let text = text.map_err(|error| Problem(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    let shown_as = if format == Format::Json { print::Format::Json } else { print::Format::Table };
    Ok(text_reply(shown_as.content_type(), text))
}

impl From<Unheeded> for Problem {
    fn from(unheeded: Unheeded) -> Self {
        let status = match unheeded {
            Unheeded::NoSuchRollout(_) => StatusCode::NOT_FOUND,
            Unheeded::Impossible(_) => StatusCode::CONFLICT,
            Unheeded::Unsaved(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, unheeded.to_string())
    }
}
