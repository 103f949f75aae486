//! Takes a call down its route's targets until one answers. The core's `failover` makes every decision.

use std::time::Instant;

use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::failover::{
    AttemptError, BreakerKey, BreakerSettings, Breakers, CallError, Failover, NextStep, Rewrite, Situation,
};
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::provider::TargetRole;

use super::ActiveCall;
use super::call::Candidate;

pub enum SendError {
    /// The target cannot express the call, for this reason.
    Skipped(String),
    Failed(AttemptError),
    /// A budget has no room for a further attempt.
    NoRoom,
    /// No other attempt would do better.
    Fatal(GatewayError),
}

impl From<GatewayError> for SendError {
    fn from(error: GatewayError) -> Self {
        Self::Fatal(error)
    }
}

/// Makes the attempts of one call: a metered one, or one that is passed through.
pub trait Sender {
    type Reply;

    /// Whether the call would be translated for `candidate`. Fails with the reason to skip it.
    fn is_translated(&self, _: &Candidate) -> Result<bool, String> {
        Ok(false)
    }

    /// Whether a call that another target found too long may fit here.
    fn may_fit(&self, _: &Candidate) -> bool {
        false
    }

    async fn send(
        &mut self,
        candidate: &Candidate,
        active: &mut ActiveCall,
    ) -> Result<Self::Reply, SendError>;

    /// Whether `reply` can still break off.
    fn is_stream(_: &Self::Reply) -> bool {
        false
    }

    /// Changes the request that a target refused. Returns false if it cannot be changed that way.
    async fn rewrite(&mut self, _: Rewrite, _: &mut ActiveCall) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct CallBreakers<'a> {
    pub breakers: &'a Breakers,
    pub caller: Fingerprint,
    pub settings: BreakerSettings,
}

impl CallBreakers<'_> {
    fn key(self, target: &str) -> BreakerKey<'_> {
        BreakerKey { target, caller: self.caller, settings: self.settings }
    }
}

pub struct Targets<'a> {
    pub candidates: &'a [Candidate],
    /// `None` for calls that neither heed breakers nor count toward them.
    pub breakers: Option<CallBreakers<'a>>,
    pub failover: Failover<'a>,
}

impl<'a> Targets<'a> {
    pub async fn first_reply<S: Sender>(
        mut self,
        sender: &mut S,
        active: &mut ActiveCall,
    ) -> Result<(S::Reply, &'a Candidate), CallError> {
        'targets: for (index, candidate) in self.candidates.iter().enumerate() {
            if self.failover.has_overflowed() && !sender.may_fit(candidate) {
                continue;
            }
            if let Err(reason) = sender.is_translated(candidate) {
                active.record.delivery.add_skip(&candidate.label, &reason);
                continue;
            }
            let breaker = candidate.breaker_name();
            self.failover.start_target();
            loop {
                let admit = |it: CallBreakers<'a>| it.breakers.admit(it.key(&breaker), Instant::now());
                let permit = match self.breakers.map(admit).transpose() {
                    Ok(permit) => permit,
                    Err(wait) => {
                        self.failover.on_breaker_open(wait);
                        continue 'targets;
                    }
                };
                let error = match sender.send(candidate, active).await {
                    Ok(reply) => {
                        match permit {
                            Some(permit) if S::is_stream(&reply) => permit.on_stream_start(),
                            Some(permit) => permit.on_success(),
                            None => {}
                        }
                        return Ok((reply, candidate));
                    }
                    Err(SendError::Skipped(reason)) => {
                        active.record.delivery.add_skip(&candidate.label, &reason);
                        continue 'targets;
                    }
                    Err(SendError::NoRoom) => break 'targets,
                    Err(SendError::Fatal(error)) => return Err(self.failover.abort(error)),
                    Err(SendError::Failed(error)) => error,
                };
                if let Some(permit) = permit {
                    permit.on_failure(error.blame, Instant::now());
                }

                let situation = self.situation(index, sender);
                let mut next = self.failover.on_error(error, situation, fastrand::f64());
                if let NextStep::Rewrite(how) = next
                    && !sender.rewrite(how, active).await
                {
                    next = self.failover.on_rewrite_failed(how, situation);
                }
                match next {
                    NextStep::Retry(wait) => tokio::time::sleep(wait).await,
                    NextStep::Rewrite(_) => {}
                    NextStep::NextTarget => continue 'targets,
                    NextStep::Stop => break 'targets,
                }
            }
        }
        Err(self.failover.into_error(&active.record.delivery.skipped))
    }

    fn situation(&self, index: usize, sender: &impl Sender) -> Situation {
        let (candidate, later) = (&self.candidates[index], &self.candidates[index + 1..]);
        let is_ready = |candidate: &Candidate| {
            let admits = |it: CallBreakers<'_>| {
                it.breakers.would_admit(it.key(&candidate.breaker_name()), Instant::now())
            };
            sender.is_translated(candidate).is_ok() && self.breakers.is_none_or(admits)
        };
        let is_sibling = |other: &Candidate| other.target.position == candidate.target.position;
        Situation {
            is_ready: is_ready(candidate),
            has_sibling: later.iter().any(|other| is_sibling(other) && is_ready(other)),
            has_fallback: later.iter().any(is_ready),
            is_substitute: sender.is_translated(candidate) == Ok(true)
                || candidate.target.role == TargetRole::Canary,
        }
    }
}
