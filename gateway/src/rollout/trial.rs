//! Watches one call of a rollout. It rides in the call's report, so every ending is seen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::sync::oneshot;

use super::Live;
use super::tally::{Served, Side};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::provider::TargetRole;
use orkas_gateway_core::usage::Usage;

/// The tool calls of a longer reply are not compared.
const LONGEST_KEPT_REPLY: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Served(Served),
    Failed,
    /// The client hung up.
    Left {
        was_answered: bool,
    },
    /// A limit or a budget stopped it, which says nothing of a target or a policy.
    Refused(ErrorKind),
}

impl Ending {
    /// A client that gives up waiting is all that shows of a target that hangs.
    pub(super) fn is_error(&self) -> Option<bool> {
        match self {
            Self::Served(_) => Some(false),
            Self::Failed => Some(true),
            Self::Left { was_answered } => Some(!was_answered),
            Self::Refused(cause) => (*cause == ErrorKind::Unpriced).then_some(true),
        }
    }
}

pub struct Outcome {
    pub request_id: String,
    pub ending: Ending,
    /// As the client's API spells it: JSON, or a stream's events.
    pub reply: Option<Vec<u8>>,
}

/// What a call's report knows at its end.
pub struct Closing<'a> {
    pub request_id: &'a str,
    /// `None` if the client hung up.
    pub status: Option<StatusCode>,
    pub cause: Option<ErrorKind>,
    pub usage: Usage,
    pub cost: Option<NanoUsd>,
}

#[derive(Default)]
pub struct Trial {
    canary: Option<(Arc<Live>, Side)>,
    listener: Option<oneshot::Sender<Outcome>>,
    reply: Option<Vec<u8>>,
    /// `None` for a call that runs no model.
    began: Option<Instant>,
    first_byte: Option<Duration>,
    needed_standby: bool,
}

impl Trial {
    pub(super) fn of_canary(live: Arc<Live>, side: Side) -> Self {
        Self { canary: Some((live, side)), ..Self::default() }
    }

    pub fn is_canary(&self) -> bool {
        matches!(self.canary, Some((_, Side::Candidate)))
    }

    /// A call that starts on the other side's target is tied to something stored there, and tests neither.
    pub fn begin(&mut self, first_target: TargetRole) {
        self.began = Some(Instant::now());
        self.canary.take_if(|(_, side)| {
            matches!((first_target, side), (TargetRole::Standby, _) | (TargetRole::Canary, Side::Baseline))
        });
    }

    pub fn listen(&mut self, keeps_reply: bool) -> oneshot::Receiver<Outcome> {
        let (sender, receiver) = oneshot::channel();
        (self.listener, self.reply) = (Some(sender), keeps_reply.then(Vec::new));
        self.began.get_or_insert_with(Instant::now);
        receiver
    }

    pub fn attempt(&mut self, target: TargetRole) {
        self.needed_standby |= target == TargetRole::Standby;
    }

    /// Takes a whole reply, or the next of a stream's events.
    pub fn hear(&mut self, bytes: &[u8]) {
        self.first_byte = self.first_byte.or_else(|| Some(self.began?.elapsed()));
        self.reply.take_if(|reply| reply.len() + bytes.len() > LONGEST_KEPT_REPLY);
        if let Some(reply) = &mut self.reply {
            reply.extend_from_slice(bytes);
        }
    }

    pub fn end(self, Closing { request_id, status, cause, usage, cost }: Closing<'_>) {
        use ErrorKind::{BudgetSpent, OverRate, RateLimited, StateUnavailable, Unpriced};

        let Some(duration) = self.began.map(|began| began.elapsed()) else { return };
        let ending = match (status, cause) {
            (_, Some(cause @ (RateLimited | OverRate | BudgetSpent | Unpriced | StateUnavailable))) => {
                Ending::Refused(cause)
            }
            _ if self.needed_standby => Ending::Failed,
            (None, _) => Ending::Left { was_answered: self.first_byte.is_some() },
            (Some(status), _) if status.is_success() => Ending::Served(Served {
                first_byte: self.first_byte.unwrap_or(duration),
                duration,
                usage,
                cost,
            }),
            _ => Ending::Failed,
        };
        if let Some((live, side)) = self.canary {
            live.count(side, &ending);
        }
        if let Some(listener) = self.listener {
            // It has gone only if the gateway is stopping.
            let _ = listener.send(Outcome { request_id: request_id.to_owned(), ending, reply: self.reply });
        }
    }
}
