//! A background response outlives its call. Its reservation is held until the provider says what it used;
//! if that is never learned, what was reserved is billed.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode, header};
use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::protocol::object::ObjectRef;
use orkas_gateway_core::protocol::passthrough::is_id;
use orkas_gateway_core::provider::{Api, Provider, headers};
use orkas_gateway_core::usage::Usage;
use tokio::sync::OwnedSemaphorePermit;

use super::recorder::Recorder;
use crate::gateway::Gateway;
use crate::ownership::MAX_POLL_INTERVAL;
use crate::pipeline::billing::Bill;
use crate::pipeline::call::{Call, Candidate};
use crate::pipeline::{ActiveCall, experiments};
use crate::upstream;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_WATCH_TIME: Duration = Duration::from_hours(24);
const MAX_CLIENT_ERRORS: u32 = 3;
const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(30), idle: Duration::from_secs(30) };

/// Dropping it bills the most that the response could use.
pub struct BackgroundBill {
    pub response: Option<ObjectRef>,
    active: Box<ActiveCall>,
    provider: Arc<Provider>,
    headers: HeaderMap,
    query: Option<String>,
    _permit: OwnedSemaphorePermit,
}

impl BackgroundBill {
    pub fn open(
        permit: OwnedSemaphorePermit,
        gateway: &Gateway,
        call: &Call,
        candidate: &Candidate,
        active: &mut ActiveCall,
    ) -> Self {
        let mut active = active.continue_in_background();
        experiments::observe_holdout(&gateway.holdouts, call, &mut active);
        if let Some(Bill { reservation, counted_input, .. }) = &mut active.bill {
            let limit = reservation.output_cap().or(call.params.output_limit).unwrap_or_default();
            let output = limit.min(candidate.model.max_output.unwrap_or(limit));
            reservation.usage = Usage { output, ..Usage::of_input(*counted_input) };
            reservation.unconfirmed = Usage::default();
        }
        let provider = candidate.target.provider.clone();
        let mut headers = headers::for_provider(&call.head.headers, &provider, Api::OpenAi);
        headers.remove(header::ACCEPT);
        let query = call.head.uri.query().map(str::to_owned);
        Self { response: None, active, provider, headers, query, _permit: permit }
    }

    /// A response that ended with no usage, as one cancelled early does, is billed its input.
    pub fn close(mut self, usage: Option<Usage>, tier: Option<ServiceTier>) {
        if let Some(bill) = &mut self.active.bill {
            bill.reservation.usage = usage.unwrap_or(Usage::of_input(bill.counted_input));
            bill.reservation.set_service_tier(tier);
        }
    }

    fn request(&self) -> Option<Request<Spliced>> {
        let id = Some(&self.response.as_ref()?.id).filter(|id| is_id(id))?;
        let url = self.provider.url(&format!("/responses/{id}"), self.query.as_deref()).ok()?;
        Some(upstream::request(Method::GET, url, self.headers.clone(), Spliced::default()))
    }
}

pub fn watch(recorder: Recorder) {
    let gateway = recorder.gateway.clone();
    let (stopping, mut watched) = (gateway.ownership.watches.stopping.clone(), Watched(recorder));
    gateway.state.background.spawn_detached(gateway.ownership.watches.running.track_future(async move {
        stopping.run_until_cancelled(tokio::time::timeout(MAX_WATCH_TIME, watched.poll_to_end())).await;
        drop(watched);
    }));
}

struct Watched(Recorder);

impl Watched {
    async fn poll_to_end(&mut self) -> Option<()> {
        let (Self(recorder), mut pause, mut client_errors) = (self, FIRST_PAUSE, 0);
        let gateway = recorder.gateway.clone();
        while client_errors < MAX_CLIENT_ERRORS {
            let bill = recorder.background_bill.as_ref()?;
            let (request, response) = (bill.request()?, bill.response.clone()?);
            tokio::time::sleep(pause).await;
            pause = MAX_POLL_INTERVAL.min(pause * 3 / 2);
            // The client may have read the end through any replica, and then deleted the response.
            let origin = gateway.ownership.origins.find(&recorder.key, &response).await.ok().flatten();
            let (seen, tier) = origin.map(|origin| (origin.usage(), origin.service_tier)).unwrap_or_default();
            match upstream::fetch(&gateway.clients, request, TIMEOUTS).await {
                Ok(reply) if reply.status().is_success() => recorder.read(reply.into_body()).await,
                _ if seen.is_some() => recorder.background_bill.take()?.close(seen, tier),
                Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => {}
                Ok(reply) => client_errors += u32::from(reply.status().is_client_error()),
                Err(_) => {}
            }
        }
        None
    }
}

/// Without its open bill, the recorder starts no further watch.
impl Drop for Watched {
    fn drop(&mut self) {
        self.0.background_bill = None;
    }
}
