//! Takes a call down its route's targets until one answers. `upstream` decides; this loop obeys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderName, HeaderValue};
use orkas_shared::headers::{IDEMPOTENCY_KEY, RETRY_KEY_PREFIX};
use orkas_shared::tokens::Tokens;
use twox_hash::XxHash3_64;

use super::call::{Call, Candidate};
use super::fit::{self, Fitted};
use super::outbound::{self, Unsent};
use crate::gateway::Gateway;
use crate::report::Report;
use crate::upstream::{self, ProviderReply};
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::failover::{CallError, Step};
use orkas_gateway_core::provider::TargetRole;
use orkas_gateway_core::translate::Translation;

const MAX_RESCUES: u32 = 3;

/// Why a target gave no answer.
enum Miss {
    BreakerOpen(Duration),
    /// It cannot express the call, for this reason.
    Skipped(String),
    Failed(CallError),
    /// Too long for it, even compressed.
    Overflowed(CallError),
    /// No other target would do better.
    Final(CallError),
}

impl From<Unsent> for Miss {
    fn from(unsent: Unsent) -> Self {
        match unsent {
            Unsent::Skipped(reason) => Self::Skipped(reason),
            Unsent::Refused(refusal) => Self::Final(refusal.into()),
        }
    }
}

struct Delivery<'a> {
    gateway: &'a Arc<Gateway>,
    call: &'a Arc<Call>,
    fitted: Fitted,
    /// How often a target has refused the body, and got a changed one.
    rewrites: u32,
    report: &'a mut Report,
}

pub async fn first_to_answer(
    gateway: &Arc<Gateway>,
    call: &Arc<Call>,
    fitted: Fitted,
    report: &mut Report,
) -> Result<ProviderReply, CallError> {
    let mut delivery = Delivery { gateway, call, fitted, rewrites: 0, report };
    let (mut overflow, mut failure, mut shortest_wait) = (None, None, Duration::MAX);
    for (index, candidate) in call.candidates.iter().enumerate() {
        let window = candidate.model.window;
        if overflow.is_some() && window.is_none_or(|window| window < delivery.fitted.tokens_sent()) {
            continue;
        }
        match delivery.try_target(index).await {
            Ok(answer) => {
                if let Some(saving) = delivery.fitted.saving {
                    gateway.metrics.savings.count(
                        &call.route.name,
                        call.route.context.mode,
                        saving,
                        candidate.model.price.as_ref(),
                    );
                }
                return Ok(answer);
            }
            Err(Miss::BreakerOpen(wait)) => shortest_wait = shortest_wait.min(wait),
            Err(Miss::Skipped(reason)) => delivery.report.skip(&candidate.label, &reason),
            Err(Miss::Failed(evidence)) => failure = Some(evidence),
            Err(Miss::Overflowed(evidence)) => overflow = overflow.or(Some(evidence)),
            Err(Miss::Final(evidence)) => return Err(overflow.unwrap_or(evidence)),
        }
    }
    Err(overflow.or(failure).unwrap_or_else(|| {
        if shortest_wait == Duration::MAX {
            let message = format!("no target can take this request. {}", delivery.report.skipped);
            return ErrorKind::Inexpressible.error(message).into();
        }
        let message = format!("every target of route {:?} is failing and is being rested", call.route.name);
        ErrorKind::BreakersOpen.error(message).retry_after(shortest_wait).into()
    }))
}

impl Delivery<'_> {
    async fn try_target(&mut self, index: usize) -> Result<ProviderReply, Miss> {
        let (gateway, call, route) = (self.gateway, self.call, &self.call.route);
        let candidate = &call.candidates[index];
        let Candidate { target, label, model } = candidate;
        let translation = outbound::translation(call, candidate).map_err(Miss::Skipped)?;
        let protocol = translation.map_or(call.protocol, Translation::protocol);
        let breaker = candidate.breaker();
        let admit = || gateway.breakers.admit(&breaker, route.breaker, Instant::now());
        let mut permit = admit().map_err(Miss::BreakerOpen)?;
        if index > 0 {
            self.fit_fallback(model.window).await;
        }

        if let Some(hold) = &mut self.report.hold {
            hold.aim(label, model, outbound::assumed_tier(call, candidate));
        }
        let (mut retries, mut rescues) = (0, 0);
        loop {
            let (mut request, translator) =
                outbound::request(call, candidate, translation, &self.fitted, self.report).await?;
            if !request.headers().contains_key(IDEMPOTENCY_KEY) {
                request.headers_mut().extend(self.retry_key(target.model(&call.ask.model)));
            }
            let meter = protocol.meter(&call.document, model.counting);
            self.report.attempt_began(label, target);
            self.report.trace.propagate(request.headers_mut());
            let outcome = upstream::attempt(&gateway.clients, target, request, meter, route.timeouts).await;
            self.report.attempt_ended(outcome.as_ref().err());
            let mut failure = match outcome {
                Ok(answer) => {
                    permit.succeed();
                    let Some(translator) = translator else { return Ok(answer) };
                    let answer =
                        outbound::answer(answer, *translator, self.fitted.tokens_sent(), self.report);
                    return Box::pin(answer).await.map_err(|refusal| Miss::Final(refusal.into()));
                }
                Err(failure) => failure,
            };
            if failure.blames_target {
                permit.fail(Instant::now())
            } else {
                drop(permit)
            }
            if let Some(translation) = translation {
                outbound::translate_error(&mut failure.error, translation);
            }

            let is_ready = |candidate: &Candidate| {
                outbound::translation(call, candidate).is_ok()
                    && gateway.breakers.would_admit(&candidate.breaker(), route.breaker, Instant::now())
            };
            let has_fallback = call.candidates[index + 1..].iter().any(is_ready);
            let is_ready_sibling =
                |next: &Candidate| next.target.position == target.position && is_ready(next);
            match route.retry.next_step(failure.remedy, retries, has_fallback, fastrand::f64()) {
                Step::RetryAfter(_) if call.candidates[index + 1..].iter().any(is_ready_sibling) => {
                    return Err(Miss::Failed(failure.error));
                }
                Step::RetryAfter(wait) if is_ready(candidate) => {
                    retries += 1;
                    tokio::time::sleep(wait).await;
                }
                Step::Compress(overflow) => {
                    rescues += 1;
                    self.rewrites += 1;
                    match fit::rescue(gateway, call, &self.fitted, overflow).await {
                        Some(smaller) if rescues <= MAX_RESCUES => self.send_instead(smaller),
                        _ => return Err(Miss::Overflowed(failure.error)),
                    }
                }
                Step::RetryAfter(_) | Step::NextTarget => return Err(Miss::Failed(failure.error)),
                Step::Stop if fit::drop_refused_thinking(gateway, call, &mut self.fitted, &failure.error) => {
                    self.rewrites += 1;
                    self.report.fitted(
                        self.fitted.tokens_in,
                        self.fitted.tokens_sent(),
                        self.fitted.stages(),
                    );
                }
                // The client wrote for another API or model, so a refusal here need not be its mistake.
                Step::Stop if translation.is_some() || target.role == TargetRole::Canary => {
                    return Err(Miss::Failed(failure.error));
                }
                Step::Stop => return Err(Miss::Final(failure.error)),
            }
            permit = admit().map_err(|_| Miss::Failed(failure.error))?;
        }
    }

    /// An idempotency key that is the same for every attempt that asks the same model the same thing, also on
    /// another deployment or provider. An orchestrator then gives a retry the run that the first attempt started.
    fn retry_key(&self, model: &str) -> Option<(HeaderName, HeaderValue)> {
        let version = XxHash3_64::oneshot_with_seed(self.rewrites.into(), model.as_bytes());
        let key = format!("{RETRY_KEY_PREFIX}{}-{version:016x}", self.report.id());
        Some((HeaderName::from_static(IDEMPOTENCY_KEY), HeaderValue::try_from(key).ok()?))
    }

    /// A fallback's window may be smaller than the one that the call was fitted to.
    async fn fit_fallback(&mut self, window: Option<Tokens>) {
        if window.is_some_and(|window| window < self.fitted.tokens_sent())
            && let Ok(smaller) = fit::fit(self.gateway, self.call, window).await
            && smaller.tokens_sent() < self.fitted.tokens_sent()
        {
            self.send_instead(smaller);
        }
    }

    fn send_instead(&mut self, fitted: Fitted) {
        self.report.fitted(fitted.tokens_in, fitted.tokens_sent(), fitted.stages());
        self.fitted = fitted;
    }
}
