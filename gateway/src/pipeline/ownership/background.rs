//! A background response outlives its call, and may outlive the process. Until the provider says what it
//! used, it is charged for the most that it could use.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode, header};
use jiff::Timestamp;
use orkas_gateway_core::catalogue::{Model, ServiceTier};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::pricing::{Features, HostedTool, Tariff};
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef};
use orkas_gateway_core::protocol::passthrough::is_id;
use orkas_gateway_core::protocol::responses::Responses;
use orkas_gateway_core::provider::{Api, Credential, Provider, headers};
use orkas_gateway_core::usage::Usage;
use serde::{Deserialize, Serialize};

use super::recorder::Recorder;
use crate::gateway::Gateway;
use crate::ownership::{Ending, MAX_POLL_INTERVAL, Origin, WatchPermit};
use crate::pipeline::call::{Call, Candidate};
use crate::pipeline::{ActiveCall, experiments, outbound};
use crate::quota::Receipt;
use crate::telemetry::{CallKind, CallRecord, Trace};
use crate::upstream;

const FORMAT: u32 = 1;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const TAKE_OVER_INTERVAL: Duration = Duration::from_secs(2);
const MAX_WATCH_SECONDS: i64 = 24 * 3600;
const MAX_CLIENT_ERRORS: u32 = 3;
const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(30), idle: Duration::from_secs(30) };

/// It holds no header or query of the client's, since either may carry a credential.
#[derive(Serialize, Deserialize)]
struct StoredWatch {
    format: u32,
    key: String,
    key_id: Option<String>,
    is_guest: bool,
    response: String,
    conversation: Option<String>,
    origin: Origin,
    service_tier: ServiceTier,
    #[serde(default)]
    tools: Vec<HostedTool>,
    /// In Unix seconds.
    began: i64,
    receipt: Receipt,
}

enum Charge {
    /// This process made the call, and holds its reservation.
    Held(Box<ActiveCall>),
    /// An earlier process left it charged as unconfirmed.
    Inherited(Box<InheritedCall>),
    Settled,
}

struct InheritedCall {
    receipt: Receipt,
    model: Model,
    tariff: Tariff,
    record: CallRecord,
}

struct PollTarget {
    provider: Arc<Provider>,
    headers: HeaderMap,
    query: Option<String>,
}

pub struct BackgroundResponse {
    id: Option<String>,
    charge: Charge,
    /// `None` if only the client can ask the provider, with a credential of its own.
    target: Option<PollTarget>,
    service_tier: ServiceTier,
    began: i64,
    permit: WatchPermit,
}

impl BackgroundResponse {
    /// Takes over the bill of a call that `candidate` has accepted.
    pub(super) fn open(
        permit: WatchPermit,
        gateway: &Gateway,
        call: &Call,
        candidate: &Candidate,
        active: &mut ActiveCall,
    ) -> Box<Self> {
        let mut active = active.continue_in_background();
        experiments::observe_holdout(&gateway.holdouts, call, &mut active);
        if let Some(bill) = &mut active.bill {
            bill.on_background_start();
        }
        let provider = candidate.target.provider.clone();
        let mut headers = headers::for_provider(&call.head.headers, &provider, Api::OpenAi);
        headers.remove(header::ACCEPT);
        Box::new(Self {
            id: None,
            charge: Charge::Held(active),
            target: Some(PollTarget { provider, headers, query: call.head.uri.query().map(str::to_owned) }),
            service_tier: outbound::assumed_tier(call, candidate),
            began: Timestamp::now().as_second(),
            permit,
        })
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    /// Takes the id of a response that is still running, and stores its watch.
    pub async fn set_id(&mut self, id: &str, caller: &Caller, origin: &Origin, joins: Option<&ObjectRef>) {
        self.id = Some(id.to_owned());
        let Charge::Held(active) = &self.charge else { return };
        let Some(bill) = active.bill.as_ref().filter(|_| self.permit.register(id)) else { return };
        let watch = StoredWatch {
            format: FORMAT,
            key: caller.key.name.clone(),
            key_id: caller.key.id.clone(),
            is_guest: caller.guest != 0,
            response: id.to_owned(),
            conversation: joins.map(|conversation| conversation.id.clone()),
            origin: origin.clone(),
            service_tier: self.service_tier,
            tools: bill.reservation.tariff.iter().flat_map(|it| it.features().tools.clone()).collect(),
            began: self.began,
            receipt: bill.reservation.receipt(),
        };
        self.permit.store(serde_json::to_string(&watch).expect("a watch has only strings as keys")).await;
    }

    /// Bills the ending, or with none leaves the charge unconfirmed for good. Returns false if the store is
    /// down, so that it must be tried again.
    pub async fn settle(&mut self, gateway: &Gateway, ending: Option<Ending>) -> bool {
        match self.permit.remove().await {
            Ok(true) => {}
            Ok(false) => self.suspend(),
            Err(_) => return false,
        }
        match (std::mem::replace(&mut self.charge, Charge::Settled), ending) {
            (Charge::Held(mut active), Some(ending)) => {
                if let Some(bill) = &mut active.bill {
                    bill.on_background_end(ending, &active.record.delivery.target);
                }
            }
            (Charge::Inherited(mut call), Some(Ending { usage: Some(usage), service_tier, details })) => {
                call.tariff.details = details;
                self.confirm(gateway, *call, usage, service_tier);
            }
            _ => {}
        }
        true
    }

    fn confirm(&self, gateway: &Gateway, call: InheritedCall, usage: Usage, tier: Option<ServiceTier>) {
        let InheritedCall { receipt, model, tariff, mut record } = call;
        let tier = tier.filter(|tier| model.price_at(*tier).is_some()).unwrap_or(self.service_tier);
        let cost = tariff.cost(&record.delivery.target, &model, tier, usage);
        gateway.quota.confirm(&receipt, usage, cost);
        (record.outcome.usage, record.outcome.cost) = (Some(usage), cost);
        // Its end is logged and counted like that of any other call.
        drop(ActiveCall::begin(&gateway.metrics, &gateway.config.load(), record, Trace::default()));
    }

    /// Leaves the settling to another process.
    fn suspend(&mut self) {
        if let Charge::Held(mut active) = std::mem::replace(&mut self.charge, Charge::Settled)
            && let Some(bill) = active.bill.take()
        {
            bill.reservation.suspend();
        }
    }

    fn poll_request(&self) -> Option<Request<Spliced>> {
        let (PollTarget { provider, headers, query }, id) = (self.target.as_ref()?, self.id.as_ref()?);
        let url = provider.url(&format!("/responses/{id}"), query.as_deref()).ok().filter(|_| is_id(id))?;
        Some(upstream::request(Method::GET, url, headers.clone(), Spliced::default()))
    }
}

/// A response whose watch is stored is settled by the next process. Any other keeps its unconfirmed charge.
impl Drop for BackgroundResponse {
    fn drop(&mut self) {
        if self.permit.is_registered() {
            self.suspend();
        }
    }
}

/// Picks up the background responses that earlier processes left, and in a fleet goes on doing so.
pub fn resume_background_responses(gateway: &Arc<Gateway>) {
    let (background, watches) = (&gateway.state.background, &gateway.ownership.watches);
    background.block_on(take_over(gateway));
    if watches.is_in_fleet() {
        let gateway = gateway.clone();
        let repeat = watches.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(TAKE_OVER_INTERVAL).await;
                take_over(&gateway).await;
            }
        });
        background.spawn_detached(watches.running.track_future(async { repeat.await.unwrap_or_default() }));
    }
}

async fn take_over(gateway: &Arc<Gateway>) {
    for value in gateway.ownership.watches.take_over().await.unwrap_or_default() {
        match serde_json::from_str::<StoredWatch>(&value) {
            Ok(stored) if stored.format == FORMAT => resume(gateway, stored),
            _ => tracing::warn!("a background response was stored in a format that this gateway cannot read"),
        }
    }
}

fn resume(gateway: &Arc<Gateway>, stored: StoredWatch) {
    let key = Arc::new(Key { name: stored.key, id: stored.key_id, ..Key::default() });
    let caller = Caller { key, guest: stored.is_guest.into() };
    let mut permit = gateway.ownership.watches.permit_for_inherited(&caller);
    if !permit.register(&stored.response) {
        return;
    }
    let (config, origin) = (gateway.config.load(), stored.origin);
    let provider =
        super::home_target(&config, Api::OpenAi, Some(&origin.deployment)).ok().map(|it| it.0.provider);
    let prefix = provider.as_ref().and_then(|it| it.catalogue_prefix);
    let model = config.catalogue.find_hosted(&origin.target, prefix);
    let features = Features { tools: stored.tools, ..Features::default() };
    let tariff = Tariff::new(config.catalogue.clone(), prefix, Some(features.into()));
    let mut record = CallRecord::new(CallKind::Background, Responses::Create.name());
    record.request.key = Some(caller.key.clone());
    record.delivery.target.clone_from(&origin.target);
    record.outcome.status = Some(StatusCode::OK);

    let needs_client =
        |provider: &Provider| stored.is_guest && matches!(provider.credential, Credential::Clients);
    let target = provider.filter(|provider| !needs_client(provider)).map(|provider| {
        let headers = headers::for_provider(&HeaderMap::new(), &provider, Api::OpenAi);
        PollTarget { provider, headers, query: None }
    });
    let mut recorder = Recorder::new(gateway, &caller, origin);
    recorder.storage.conversation =
        stored.conversation.map(|id| ObjectRef { kind: ObjectKind::Conversation, id });
    recorder.background = Some(Box::new(BackgroundResponse {
        id: Some(stored.response),
        charge: Charge::Inherited(Box::new(InheritedCall {
            receipt: stored.receipt,
            model: model.clone(),
            tariff,
            record,
        })),
        target,
        service_tier: stored.service_tier,
        began: stored.began,
        permit,
    }));
    watch(recorder);
}

/// Polls the recorder's background response until it ends or the gateway stops.
pub fn watch(recorder: Recorder) {
    let (gateway, mut watcher) = (recorder.gateway.clone(), Watcher(recorder));
    let stopping = gateway.ownership.watches.stopping.clone();
    gateway.state.background.spawn_detached(gateway.ownership.watches.running.track_future(async move {
        stopping.run_until_cancelled(watcher.poll_to_end()).await;
        drop(watcher);
    }));
}

struct Watcher(Recorder);

impl Watcher {
    async fn poll_to_end(&mut self) -> Option<()> {
        let (Self(recorder), mut pause, mut client_errors) = (self, FIRST_PAUSE, 0);
        let gateway = recorder.gateway.clone();
        // What the provider has said is kept while the store is too far down to settle it.
        let mut ending = None;
        loop {
            let background = recorder.background.as_mut()?;
            let report = tokio::select! {
                Some(report) = background.permit.reported() => Some(report),
                () = tokio::time::sleep(pause) => None,
            };
            pause = MAX_POLL_INTERVAL.min(pause * 3 / 2);
            ending = report.as_ref().map(|(ending, _)| ending.clone()).or(ending);
            let response = ObjectRef { kind: ObjectKind::Response, id: background.id.clone()? };
            let is_overdue = Timestamp::now().as_second() - background.began > MAX_WATCH_SECONDS;

            if ending.is_none() {
                let reply = match background.poll_request() {
                    Some(request) => upstream::fetch(&gateway.clients, request, TIMEOUTS).await.ok(),
                    None => None,
                };
                match reply {
                    Some(reply) if reply.status().is_success() => {
                        recorder.read(reply.into_body(), true).await
                    }
                    Some(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => {}
                    Some(reply) => client_errors += u32::from(reply.status().is_client_error()),
                    None => {}
                }
                recorder.background.as_ref()?;
                // The client may have read the end through another replica, and then deleted the response.
                let origin = gateway.ownership.origins.find(&recorder.caller.key, &response).await;
                ending = origin.ok().flatten().and_then(|origin| origin.ending());
            }
            let is_over = ending.is_some() || is_overdue || client_errors >= MAX_CLIENT_ERRORS;
            if is_over && recorder.background.as_mut()?.settle(&gateway, ending.clone()).await {
                return None;
            }
        }
    }
}

/// Without its background response, the recorder starts no further watch.
impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.background = None;
    }
}
