//! Watches one call of a rollout. It learns how the call ended, even after a hang-up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::protocol::{Protocol, ReplySummary};
use orkas_gateway_core::provider::TargetRole;
use orkas_gateway_core::usage::Usage;
use tokio::sync::oneshot;

use super::ActiveRollout;
use super::stats::{CallMeasurement, Side};

/// The tool calls of a longer reply are not compared.
const MAX_COMPARED_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub enum CallResult {
    Served(CallMeasurement),
    Failed,
    /// The client hung up.
    HungUp {
        was_answered: bool,
    },
    /// A limit or a budget stopped it, which says nothing of a target or a policy.
    Refused(ErrorKind),
}

impl CallResult {
    /// A hang-up before any answer is an error, since it is the only sign of a target that hangs.
    pub(super) fn is_error(&self) -> Option<bool> {
        match self {
            Self::Served(_) => Some(false),
            Self::Failed => Some(true),
            Self::HungUp { was_answered } => Some(!was_answered),
            Self::Refused(cause) => (*cause == ErrorKind::Unpriced).then_some(true),
        }
    }
}

pub struct ShadowOutcome {
    pub request_id: String,
    pub result: CallResult,
    pub reply: Option<ReplySummary>,
}

pub struct CallEnd<'a> {
    pub request_id: &'a str,
    /// `None` if the client hung up.
    pub status: Option<StatusCode>,
    pub error: Option<ErrorKind>,
    pub used_standby: bool,
    pub usage: Usage,
    pub cost: Option<NanoUsd>,
}

/// The side of its route's canary that a conversation is on.
#[derive(Clone)]
pub struct Assignment {
    pub(super) rollout: Arc<ActiveRollout>,
    pub(super) side: Side,
}

impl Assignment {
    pub fn is_canary(&self) -> bool {
        matches!(self.side, Side::Candidate)
    }

    /// A call that starts on the other side's target is tied to something stored there, and tests neither side.
    pub fn is_tested_by(&self, first_target: TargetRole) -> bool {
        !matches!((first_target, self.side), (TargetRole::Standby, _) | (TargetRole::Canary, Side::Baseline))
    }
}

enum Purpose {
    Canary(Assignment),
    Shadow(oneshot::Sender<ShadowOutcome>),
}

pub struct Trial {
    purpose: Purpose,
    began: Instant,
    first_byte: Option<Duration>,
    reply: Option<ReplySummary>,
    reply_bytes: usize,
}

impl Trial {
    fn new(purpose: Purpose, reply: Option<ReplySummary>) -> Self {
        Self { purpose, began: Instant::now(), first_byte: None, reply, reply_bytes: 0 }
    }

    pub fn of_canary(assignment: Assignment) -> Self {
        Self::new(Purpose::Canary(assignment), None)
    }

    /// One side of a shadow's pair. With a `protocol`, its reply is read for its tool calls.
    pub fn of_shadow(protocol: Option<&'static dyn Protocol>) -> (Self, oneshot::Receiver<ShadowOutcome>) {
        let (sender, receiver) = oneshot::channel();
        (Self::new(Purpose::Shadow(sender), protocol.map(ReplySummary::new)), receiver)
    }

    /// Takes a whole reply, or the next of a stream's events.
    pub fn read_reply(&mut self, bytes: &[u8]) {
        self.first_byte.get_or_insert_with(|| self.began.elapsed());
        self.reply_bytes += bytes.len();
        match &mut self.reply {
            Some(reply) if self.reply_bytes <= MAX_COMPARED_REPLY_BYTES => reply.read(bytes),
            _ => self.reply = None,
        }
    }

    pub fn end(self, CallEnd { request_id, status, error, used_standby, usage, cost }: CallEnd<'_>) {
        use ErrorKind::{BudgetSpent, OverRate, RateLimited, StateUnavailable, Unpriced};

        let duration = self.began.elapsed();
        let result = match (status, error) {
            (_, Some(cause @ (RateLimited | OverRate | BudgetSpent | Unpriced | StateUnavailable))) => {
                CallResult::Refused(cause)
            }
            _ if used_standby => CallResult::Failed,
            (None, _) => CallResult::HungUp { was_answered: self.first_byte.is_some() },
            (Some(status), _) if status.is_success() => CallResult::Served(CallMeasurement {
                first_byte: self.first_byte.unwrap_or(duration),
                duration,
                usage,
                cost,
            }),
            _ => CallResult::Failed,
        };
        match self.purpose {
            Purpose::Canary(Assignment { rollout, side }) => rollout.count(side, &result),
            // The receiver has gone only if the gateway is stopping.
            Purpose::Shadow(sender) => drop(sender.send(ShadowOutcome {
                request_id: request_id.to_owned(),
                result,
                reply: self.reply,
            })),
        }
    }
}
