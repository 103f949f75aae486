//! Sends a model call to its targets, compressed further where one needs that.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderName, HeaderValue};
use orkas_gateway_core::failover::{BreakerKey, BreakerSettings, Breakers, CallError, Failover, Rewrite};
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::protocol::provider_error::Overflow;
use orkas_gateway_core::translate::Translation;
use orkas_shared::headers::{IDEMPOTENCY_KEY, RETRY_KEY_PREFIX};
use twox_hash::XxHash3_64;

use super::active::Observer;
use super::call::{Call, Candidate};
use super::compress::{self, Input};
use super::failover::{CallBreakers, SendError, Sender, Targets};
use super::output_limit::OutputLimit;
use super::{ActiveCall, outbound, pricing};
use crate::gateway::Gateway;
use crate::telemetry::{CallRecord, hex_digits};
use crate::upstream::{self, ProviderReply, ReplyContent};

struct Delivery<'a> {
    gateway: &'a Arc<Gateway>,
    call: &'a Arc<Call>,
    input: Input,
    /// How many times the body was changed after a target refused it.
    rewrites: u32,
    /// The target of the last attempt, and its output limit.
    limit: (Option<usize>, OutputLimit),
}

pub async fn deliver<'a>(
    gateway: &'a Arc<Gateway>,
    call: &'a Arc<Call>,
    input: Input,
    active: &mut ActiveCall,
) -> Result<(ProviderReply, &'a Candidate), CallError> {
    let route = &call.route;
    let breakers =
        CallBreakers { breakers: &gateway.breakers, caller: call.document.scope(), settings: route.breaker };
    let targets = Targets {
        candidates: &call.candidates,
        breakers: Some(breakers),
        failover: Failover::new(&route.name, route.retry),
    };
    let mut delivery = Delivery { gateway, call, input, rewrites: 0, limit: Default::default() };
    let (reply, candidate) = targets.first_reply(&mut delivery, active).await?;
    if Delivery::is_stream(&reply) {
        active.add_observer(StreamWatch {
            breakers: gateway.breakers.clone(),
            target: candidate.breaker_name().into_owned(),
            caller: breakers.caller,
            settings: breakers.settings,
        });
    }
    if let Some(saving) = delivery.input.saving {
        gateway.metrics.savings.count(
            &route.name,
            route.context.mode,
            saving,
            candidate.model.price.as_ref(),
        );
    }
    Ok((reply, candidate))
}

/// Tells a target's breakers how its stream ended.
struct StreamWatch {
    breakers: Arc<Breakers>,
    target: String,
    caller: Fingerprint,
    settings: BreakerSettings,
}

impl Observer for StreamWatch {
    fn on_end(self: Box<Self>, CallRecord { outcome, .. }: &CallRecord) {
        let permit = self.breakers.resume(BreakerKey {
            target: &self.target,
            caller: self.caller,
            settings: self.settings,
        });
        if outcome.error.is_some() {
            permit.on_broken_stream(Instant::now());
        } else if outcome.status.is_some() {
            permit.on_success();
        }
    }
}

impl Sender for Delivery<'_> {
    type Reply = ProviderReply;

    fn is_translated(&self, candidate: &Candidate) -> Result<bool, String> {
        Ok(outbound::translation(self.call, candidate)?.is_some())
    }

    fn is_stream(reply: &ProviderReply) -> bool {
        matches!(reply.content, ReplyContent::Stream(_))
    }

    fn may_fit(&self, candidate: &Candidate) -> bool {
        candidate.model.window.is_some_and(|window| window >= self.input.tokens_sent())
    }

    async fn send(
        &mut self,
        candidate: &Candidate,
        active: &mut ActiveCall,
    ) -> Result<ProviderReply, SendError> {
        let (call, Candidate { target, label, model }) = (self.call, candidate);
        let translation = outbound::translation(call, candidate).map_err(SendError::Skipped)?;
        if let Some(bill) = active.bill.as_mut().filter(|bill| bill.needs_renewal()) {
            Box::pin(bill.renew(&mut active.record.outcome)).await.map_err(|_| SendError::NoRoom)?;
        }
        let is_fallback = !std::ptr::eq(candidate, &call.candidates[0]);
        if is_fallback && model.window.is_some_and(|window| window < self.input.tokens_sent()) {
            let smaller = Box::pin(compress::shrink(self.gateway, call, &self.input, model.window)).await;
            self.replace_input(smaller, active);
        }

        let index = call.candidates.element_offset(candidate);
        if self.limit.0 != index {
            self.limit = (index, OutputLimit::default());
        }
        let granted = active.bill.as_ref().and_then(|bill| bill.reservation.output_cap());
        let input = self.input.tokens_sent() + call.stored_input;
        let cap = self.limit.1.for_attempt(call, candidate, input, granted, translation.is_some());
        let (mut request, translator) =
            outbound::request(call, candidate, translation, &self.input, cap, active).await?;
        if !request.headers().contains_key(IDEMPOTENCY_KEY) {
            request.headers_mut().extend(self.retry_key(&active.record.id, target.model(&call.params.model)));
        }
        if let Some(bill) = &mut active.bill {
            bill.reservation.set_target(label, model, outbound::assumed_tier(call, candidate));
            bill.reservation.tariff = pricing::tariff(call, candidate, self.input.features.as_ref());
        }
        let mut meter =
            translation.map_or(call.protocol, Translation::protocol).meter(&call.document, model.counting);
        if active.bill.as_ref().is_some_and(|bill| bill.reservation.tariff.is_some()) {
            meter.gather_details();
        }
        active.on_attempt_start(label, target, request.headers_mut());
        let on_preamble = || active.bill.iter_mut().for_each(|bill| bill.is_in_preamble = true);
        let outcome = upstream::attempt(
            &self.gateway.clients,
            target,
            request,
            meter,
            call.route.timeouts,
            on_preamble,
        )
        .await;
        active.on_attempt_end(outcome.as_ref().err(), Some(call.document.bytes()));
        match (outcome, translator) {
            (Ok(reply), None) => Ok(reply),
            (Ok(reply), Some(translator)) => {
                Ok(Box::pin(outbound::translate_reply(reply, *translator, self.input.tokens_sent(), active))
                    .await?)
            }
            (Err(mut error), _) => {
                if let Some(translation) = translation {
                    outbound::translate_error(&mut error.error, translation);
                }
                Err(SendError::Failed(error))
            }
        }
    }

    async fn rewrite(&mut self, how: Rewrite, active: &mut ActiveCall) -> bool {
        self.rewrites += 1;
        match how {
            Rewrite::Compress(overflow) => Box::pin(self.fit_window(overflow, active)).await,
            Rewrite::DropThinking => {
                self.replace_input(compress::without_thinking(self.call, &self.input), active)
            }
            Rewrite::ChangeLimit(error) => self.limit.1.on_refused(error, self.call),
        }
    }
}

impl Delivery<'_> {
    /// Lowers the output limit, compresses the input, or both. Returns false if neither helps.
    async fn fit_window(&mut self, overflow: Overflow, active: &mut ActiveCall) -> bool {
        let (call, input) = (self.call, self.input.tokens_sent());
        let room = self.limit.1.room_after(overflow, input + call.stored_input);
        // Compression leaves up to half of the window for a client's own limit.
        if let Some(room) =
            room.filter(|room| call.params.output_limit.is_none() || room.output >= room.window / 2)
            && self.limit.1.fit(room, call)
        {
            return true;
        }
        let overflow = Overflow { size: room.map(|room| room.input).or(overflow.size), ..overflow };
        let window = overflow.window_in_our_count(input, call.params.output_limit);
        let smaller = compress::shrink(self.gateway, call, &self.input, Some(window)).await;
        if !self.replace_input(smaller, active) {
            return room.is_some_and(|room| self.limit.1.fit(room, call));
        }
        if let Some(room) = room {
            self.limit.1.lower_to(room.window / 2, call);
        }
        true
    }

    fn replace_input(&mut self, input: Option<Input>, active: &mut ActiveCall) -> bool {
        let Some(input) = input else { return false };
        active.record.compression = Some(input.record());
        if let Some(bill) = &mut active.bill {
            bill.counted_input = input.tokens_sent() + self.call.stored_input;
        }
        self.input = input;
        true
    }

    /// An idempotency key that is the same for every attempt that asks the same model the same thing, also on
    /// another deployment or provider. An orchestrator then gives a retry the run that the first attempt started.
    fn retry_key(&self, request_id: &str, model: &str) -> Option<(HeaderName, HeaderValue)> {
        let version = XxHash3_64::oneshot_with_seed(self.rewrites.into(), model.as_bytes());
        let key = [RETRY_KEY_PREFIX.as_bytes(), request_id.as_bytes(), b"-", &hex_digits(version)].concat();
        Some((const { HeaderName::from_static(IDEMPOTENCY_KEY) }, HeaderValue::from_bytes(&key).ok()?))
    }
}
