//! A background response outlives its call. Its reservation is held until the provider says what it used;
//! if that is never learnt, what was reserved is billed.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Request, StatusCode, header};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::objects::is_id;
use super::recorder::Recorder;
use crate::govern::call::{Call, Candidate};
use crate::report::Report;
use crate::upstream;
use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::protocol::object::Name;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::provider::{Api, Provider};
use orkas_gateway_core::usage::Usage;

const MOST_WATCHED: usize = 10_000;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_WATCH: Duration = Duration::from_hours(24);
const MOST_REFUSALS: u32 = 3;
const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(30), idle: Duration::from_secs(30) };

pub struct Watches {
    seats: Arc<Semaphore>,
    running: TaskTracker,
    stopping: CancellationToken,
}

impl Default for Watches {
    fn default() -> Self {
        let seats = Arc::new(Semaphore::new(MOST_WATCHED));
        Self { seats, running: TaskTracker::new(), stopping: CancellationToken::new() }
    }
}

impl Watches {
    pub(super) fn seat(&self) -> Result<OwnedSemaphorePermit, GatewayError> {
        self.seats.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{MOST_WATCHED} background responses are already running");
            ErrorKind::RateLimited.error(message).retry_after(LONGEST_PAUSE)
        })
    }

    /// Bills those that are still running. It comes before usage is flushed.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

/// Dropping it bills the most that the response could use.
pub struct Tab {
    pub response: Option<Name>,
    report: Report,
    input: Usage,
    provider: Arc<Provider>,
    headers: HeaderMap,
    query: Option<String>,
    _seat: OwnedSemaphorePermit,
}

impl Tab {
    pub fn open(seat: OwnedSemaphorePermit, call: &Call, candidate: &Candidate, report: &mut Report) -> Self {
        let input = Usage::of_input(report.counted_input());
        let mut report = report.hand_over("background");
        if let Some(hold) = &mut report.hold {
            let most = hold.output_cap().or(call.ask.output_limit).unwrap_or_default();
            hold.usage = Usage { output: most.min(candidate.model.max_output.unwrap_or(most)), ..input };
        }
        let provider = candidate.target.provider.clone();
        let mut headers = headers::for_provider(&call.head.headers, &provider, Api::OpenAi);
        headers.remove(header::ACCEPT);
        let query = call.head.uri.query().map(str::to_owned);
        Self { response: None, report, input, provider, headers, query, _seat: seat }
    }

    /// A response that ended with no usage, as one cancelled early does, is billed its input.
    pub fn close(mut self, usage: Option<Usage>, tier: Option<ServiceTier>) {
        if let Some(hold) = &mut self.report.hold {
            hold.usage = usage.unwrap_or(self.input);
            hold.served_at(tier);
        }
    }

    fn request(&self) -> Option<Request<Spliced>> {
        let id = Some(&self.response.as_ref()?.id).filter(|id| is_id(id))?;
        let mut request = Request::new(Spliced::default());
        *request.uri_mut() = self.provider.url(&format!("/responses/{id}"), self.query.as_deref()).ok()?;
        request.headers_mut().clone_from(&self.headers);
        Some(request)
    }
}

pub fn watch(recorder: Recorder) {
    let gateway = recorder.gateway.clone();
    let (stopping, mut watched) = (gateway.watches.stopping.clone(), Watched(recorder));
    gateway.state.background.spawn_detached(gateway.watches.running.track_future(async move {
        stopping.run_until_cancelled(tokio::time::timeout(LONGEST_WATCH, watched.poll_to_end())).await;
        drop(watched);
    }));
}

struct Watched(Recorder);

impl Watched {
    async fn poll_to_end(&mut self) -> Option<()> {
        let (Self(recorder), mut pause, mut refusals) = (self, FIRST_PAUSE, 0);
        let gateway = recorder.gateway.clone();
        while refusals < MOST_REFUSALS {
            let tab = recorder.tab.as_ref()?;
            let (request, response) = (tab.request()?, tab.response.clone()?);
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
            // The client may have read the end through any replica, and then deleted the response.
            let origin = gateway.origins.find(&recorder.key, &response).await.ok().flatten();
            let (seen, tier) = origin.map(|origin| (origin.usage(), origin.service_tier)).unwrap_or_default();
            match upstream::fetch(&gateway.clients, request, TIMEOUTS).await {
                Ok(reply) if reply.status().is_success() => recorder.read(reply.into_body()).await,
                _ if seen.is_some() => recorder.tab.take()?.close(seen, tier),
                Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => {}
                Ok(reply) => refusals += u32::from(reply.status().is_client_error()),
                Err(_) => {}
            }
        }
        None
    }
}

/// Without its tab, the recorder starts no further watch.
impl Drop for Watched {
    fn drop(&mut self) {
        self.0.tab = None;
    }
}
