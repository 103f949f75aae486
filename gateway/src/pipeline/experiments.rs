//! Puts a call on one side of its route's canary and holdout, and tells each how the call went.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::active::{ActiveCall, Observer};
use super::call::Call;
use crate::holdout::{HoldoutMember, Holdouts};
use crate::rollout::{CallEnd, Rollouts, Trial};
use crate::telemetry::{CallKind, CallRecord};

pub fn assign(rollouts: &Rollouts, call: &mut Call, active: &mut ActiveCall) {
    if let Some(canary) = &call.route.canary {
        let assignment = rollouts.assign(&call.route, canary, call.conversation_hash());
        if assignment.is_canary() {
            active.record.request.is_canary = true;
            call.set_route(canary.candidate.clone());
        }
        call.canary = Some(assignment);
    }
    if let Some(holdout) = &call.route.holdout
        && let Some(history) = call.protocol.history()
    {
        // The holdout reads a client's own session by a rule of its own, which is stored and never changes.
        let is_named = call.head.headers.contains_key(orkas_shared::headers::TASK);
        let task = call.task.as_ref().filter(|_| is_named).map(|task| task.id.as_str());
        let key = &call.caller.key.name;
        call.holdout =
            HoldoutMember::of(holdout, key, task, &call.head.headers, &call.document, history.field());
    }
}

pub fn observe(holdouts: &Arc<Holdouts>, call: &Call, active: &mut ActiveCall) {
    match &call.canary {
        Some(assignment) if assignment.is_tested_by(call.candidates[0].target.role) => {
            active.add_observer(Trial::of_canary(assignment.clone()));
        }
        _ => active.record.request.is_canary = false,
    }
    observe_holdout(holdouts, call, active);
}

pub fn observe_holdout(holdouts: &Arc<Holdouts>, call: &Call, active: &mut ActiveCall) {
    if let Some(member) = call.holdout {
        active.record.request.is_held_out = Some(member.is_held_out);
        active.add_observer(HoldoutSample { holdouts: holdouts.clone(), member });
    }
}

struct HoldoutSample {
    holdouts: Arc<Holdouts>,
    member: HoldoutMember,
}

impl Observer for HoldoutSample {
    fn on_end(self: Box<Self>, record: &CallRecord) {
        if let Some(usage) = record.outcome.usage.filter(|usage| usage.total() > Tokens::ZERO) {
            self.holdouts.count(self.member, record.kind != CallKind::Summary, usage, record.outcome.cost);
        }
    }
}

impl Observer for Trial {
    fn on_reply_bytes(&mut self, bytes: &[u8]) {
        self.read_reply(bytes);
    }

    fn on_end(self: Box<Self>, CallRecord { id, delivery, outcome, .. }: &CallRecord) {
        self.end(CallEnd {
            request_id: id,
            status: outcome.status,
            error: outcome.error.as_ref().map(|error| error.kind),
            used_standby: delivery.used_standby,
            usage: outcome.usage.unwrap_or_default(),
            cost: outcome.cost,
        });
    }
}
