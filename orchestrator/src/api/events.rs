//! A run's journal as server-sent events. An event's id is its `seq`, so a client resumes where it left off.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orkas_core::run::{Entry, Event, RunId};
use serde::Deserialize;
use utoipa::{IntoParams, OpenApi};

use super::auth::Authed;
use super::large::{self, Chunks};
use super::read::{Path, QueryParams};
use super::{ApiError, RouteGroup};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn group() -> RouteGroup {
    #[derive(OpenApi)]
    #[openapi(paths(stream_events))]
    struct Docs;

    (Router::new().route("/v1/runs/{id}/events", get(stream_events)), Docs::openapi())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct EventParams {
    /// The last `seq` that the client has. `Last-Event-ID` overrides it.
    after: Option<u64>,
}

/// Stream a run's events until it ends
#[utoipa::path(
    get, path = "/v1/runs/{id}/events",
    params(("id" = String, Path), EventParams, ("last-event-id" = Option<u64>, Header)),
    responses(
        (status = 200, description = "The events", body = String, content_type = "text/event-stream"),
        (status = 204, description = "The run has ended, and the client has every event"),
    )
)]
async fn stream_events(
    Authed(api, caller): Authed,
    Path(id): Path<RunId>,
    QueryParams(params): QueryParams<EventParams>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let after = match headers.get("last-event-id") {
        Some(last) => (last.to_str().ok().and_then(|last| last.parse().ok()))
            .ok_or_else(|| ApiError::invalid("Last-Event-ID must be an event's number"))?,
        None => params.after.unwrap_or(0),
    };
    // The client's last event is read too, because it shows whether the run has ended.
    let mut backlog = api.service.entries(&caller, &id, after.saturating_sub(1)).await?;
    let last = backlog.last().ok_or_else(|| ApiError::invalid(format!("this run has no event {after}")))?;
    let next = next_cursor(last);
    backlog.retain(|entry| entry.seq > after);
    if backlog.is_empty() && next.is_none() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let stopping = api.stopping.clone().cancelled_owned();
    let live = stream::unfold((api, caller, id, next), async |(api, caller, id, after)| {
        let polled = tokio::time::timeout(KEEP_ALIVE, api.service.next_entries(&caller, &id, after?)).await;
        let Ok(entries) = polled else { return Some((text(":\n\n"), (api, caller, id, after))) };
        let entries = entries.ok()?;
        let next = next_cursor(entries.last()?);
        Some((as_events(entries), (api, caller, id, next)))
    });
    let events = as_events(backlog).chain(live.flatten()).take_until(stopping);
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(events)).into_response())
}

fn as_events(entries: Vec<Entry>) -> Chunks {
    let event = |entry: Entry| {
        let head = format!("id: {}\ndata: ", entry.seq);
        match large::buffered(&entry) {
            Some(json) => text([head.as_bytes(), &json, b"\n\n"].concat()),
            None => text(head).chain(large::chunks(entry)).chain(text("\n\n")).boxed(),
        }
    };
    stream::iter(entries).flat_map(event).boxed()
}

fn text(text: impl Into<Bytes>) -> Chunks {
    stream::iter([Ok(text.into())]).boxed()
}

fn next_cursor(entry: &Entry) -> Option<u64> {
    (!matches!(entry.event, Event::RunEnded { .. })).then_some(entry.seq)
}
