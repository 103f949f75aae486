//! A model call that has been read, checked and routed.

use std::borrow::Cow;
use std::sync::Arc;

use http::request::Parts;
use orkas_gateway_core::catalogue::Model;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::context::ContextSettings;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::json::Document;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::conversation::Conversation;
use orkas_gateway_core::protocol::messages::long_window;
use orkas_gateway_core::protocol::{Protocol, RequestParams, affinity};
use orkas_gateway_core::provider::{Api, Credential, Provider, Target, TargetRole};
use orkas_gateway_core::route::Route;
use orkas_shared::tokens::Tokens;

use super::{ActiveCall, spread};
use crate::gateway::Caches;
use crate::holdout::HoldoutMember;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Tenant;
use crate::quota::Task;
use crate::rollout::Assignment;
use crate::telemetry::{CallKind, CallRecord, Metrics, Trace};

/// One of a route's targets, with the model that this call would get there.
#[derive(Clone)]
pub struct Candidate {
    pub target: Target,
    /// `provider/model`.
    pub label: String,
    pub model: Model,
}

impl Candidate {
    /// The route's targets for the model `asked`, in the order that a conversation with this hash tries them.
    pub fn list(
        config: &Config,
        route: &Route,
        asked: &str,
        conversation: impl FnOnce() -> u64,
    ) -> Vec<Self> {
        let candidate = |target: &Target| {
            let label = target.label(asked);
            let model = config.catalogue.find_hosted(&label, target.provider.catalogue_prefix).clone();
            Self { target: target.clone(), model, label }
        };
        let mut candidates: Vec<_> = route.targets.iter().map(candidate).collect();
        if route.targets.windows(2).any(|pair| pair[0].position == pair[1].position) {
            spread::order(&mut candidates, |candidate| &candidate.target, conversation());
        }
        candidates
    }

    /// Leaves the client's own credential only to `recipient`'s vendor. Another vendor would refuse a call without
    /// one, so it is left out, unless no other target remains. A local server or a proxy is called without.
    pub fn withhold_credential(candidates: &mut Vec<Self>, recipient: Option<&Provider>) {
        let is_denied = |candidate: &Self| {
            let provider = &candidate.target.provider;
            provider.takes_client_credential() && !recipient.is_some_and(|it| it.has_same_vendor(provider))
        };
        let is_useless =
            |candidate: &Self| is_denied(candidate) && candidate.target.provider.vendor.is_some();
        if !candidates.iter().all(is_useless) {
            candidates.retain(|candidate| !is_useless(candidate));
        }
        for candidate in candidates.iter_mut().filter(|candidate| is_denied(candidate)) {
            Arc::make_mut(&mut candidate.target.provider).credential = Credential::None;
        }
    }

    /// Each deployment has a breaker of its own, and a shadow's failures open none that clients meet.
    pub fn breaker_name(&self) -> Cow<'_, str> {
        let provider = &self.target.provider;
        let prefix = if self.target.role == TargetRole::Shadow { "shadow:" } else { "" };
        match (prefix, provider.deployment()) {
            ("", None) => self.label.as_str().into(),
            _ => [prefix, &provider.id, &self.label[provider.name.len()..]].concat().into(),
        }
    }
}

#[derive(Clone)]
pub struct Call {
    pub kind: CallKind,
    /// The snapshot that the request began with. A reload never changes it.
    pub config: Arc<Config>,
    pub caches: Arc<Caches>,
    pub caller: Caller,
    pub protocol: &'static dyn Protocol,
    pub head: Parts,
    pub document: Document,
    pub params: RequestParams,
    pub route: Arc<Route>,
    /// Never empty once the call has been read.
    pub candidates: Vec<Candidate>,
    /// The provider that the client's own credential is for, if any of the route's takes one.
    pub credential_recipient: Option<Arc<Provider>>,
    pub task: Option<Task>,
    pub context_budget: Option<Tokens>,
    /// Limits the output of a call whose body does not.
    pub output_budget: Option<Tokens>,
    /// The input that the provider adds from what it has stored.
    pub stored_input: Tokens,
    pub canary: Option<Assignment>,
    pub holdout: Option<HoldoutMember>,
}

impl Call {
    pub fn set_route(&mut self, route: Arc<Route>) {
        self.candidates =
            Candidate::list(&self.config, &route, &self.params.model, || self.conversation_hash());
        self.route = route;
        Candidate::withhold_credential(&mut self.candidates, self.credential_recipient.as_deref());
        if self.protocol.api() == Api::Anthropic
            && let Some(long) = long_window(&self.head.headers)
        {
            for Candidate { target, model, .. } in &mut self.candidates {
                if target.provider.api_for(Api::Anthropic) == Api::Anthropic {
                    model.window = model.window.map(|window| window.max(long));
                }
            }
        }
    }

    /// Starts a call that the gateway makes by itself, in the trace of the request that caused it.
    pub fn begin(&self, metrics: &Arc<Metrics>) -> Box<ActiveCall> {
        let mut record = CallRecord::new(self.kind, self.protocol.name());
        record.request.key = Some(self.caller.key.clone());
        record.request.tenant = Tenant::of(&self.caller);
        record.request.task = self.task.as_ref().map(|task| task.id.clone());
        record.request.model.clone_from(&self.params.model);
        record.request.route = Some(self.route.clone());
        ActiveCall::begin(metrics, &self.config, record, Trace::of_internal_call(&self.head.headers))
    }

    /// The same for every turn of a conversation, on every replica.
    pub fn conversation_hash(&self) -> u64 {
        let task = self.task.as_ref().map(|task| task.id.as_str());
        affinity::conversation_hash(task, &self.document, self.protocol.lists().first().copied())
    }

    /// The counted history, or `None` in an API that has none.
    pub fn conversation(&self) -> Option<Conversation<'_>> {
        let format = self.protocol.history()?;
        let counting = self.first_model().counting;
        Some(Conversation::new(&self.document, format, counting, self.frame_tokens(), &self.caches.counts))
    }

    /// The input tokens outside the history.
    pub fn frame_tokens(&self) -> Tokens {
        self.protocol.frame(&self.document, self.first_model().counting, &self.caches.counts)
    }

    /// The route's settings for compression, or those of its holdout.
    pub fn context(&self) -> &ContextSettings {
        match (&self.route.holdout, self.holdout) {
            (Some(holdout), Some(member)) if member.is_held_out => &holdout.context,
            _ => &self.route.context,
        }
    }

    /// The model of the first target, by which the call is counted.
    pub fn first_model(&self) -> &Model {
        &self.candidates[0].model
    }

    pub fn is_large(&self) -> bool {
        self.document.bytes().len() > LARGE_BODY_BYTES
    }

    /// Runs `work` on this call, off the serving thread if it `is_long`.
    pub async fn offload_if<T: Send + 'static>(
        self: &Arc<Self>,
        is_long: bool,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, GatewayError> {
        if !is_long {
            return Ok(work(self));
        }
        let call = self.clone();
        offload_if(true, move || work(&call)).await
    }
}
