//! A member is a child run. It starts with its first message, and lasts as long as the team.

use std::time::Duration;

use serde_json::json;

use super::TeamMachine;
use super::bus::MessageNumber;
use crate::run::{Action, Event, Json, Membership, NodeStatus, Signal, Slot, Wait};
use crate::scheduler::budget::BudgetClaim;
use crate::scheduler::child::ChildRun;
use crate::scheduler::state::Activity;
use crate::scheduler::turn::{Turn, free};

impl TeamMachine {
    pub(super) fn deliver(&self, turn: &mut Turn, member: &str, number: MessageNumber) {
        turn.emit(Event::Delivered { slot: Slot::message(number) });
        let slot = Slot::node(member);
        if let (None, Some(message)) = (turn.state.record(&slot).child, self.bus.messages.get(&number)) {
            let prompt = format!("{}\n\n{}", self.briefing(member), message.prompt_text(number));
            let messages = self.kind.relies_on(member).then(|| &turn.state.spec.inputs["messages"]);
            let membership = Membership { peers: self.peers_of(member) };
            let inputs = json!({"prompt": prompt, "messages": messages, "seat": membership});
            self.start_member(turn, &slot, Json::new(inputs));
        }
    }

    /// Starts a member again after a crash or a retry.
    pub fn restart(&self, turn: &mut Turn, slot: &Slot) {
        if let Some((_, inputs)) = turn.state.record(slot).child {
            self.start_member(turn, slot, inputs);
        }
    }

    fn start_member(&self, turn: &mut Turn, slot: &Slot, inputs: Json) {
        let share = turn.state.spec.budget.tokens.map(|tokens| tokens / self.bus.members.len().max(1) as u64);
        let claim = BudgetClaim { share, can_wait: false, will_retry: false };
        // The team enforces the timeout.
        let started = ChildRun::of_agent(&self.library, &slot.node, inputs).and_then(|child| {
            turn.start_child(slot.clone(), ChildRun { timeout: Duration::MAX, ..child }, claim)
        });
        if let Err(error) = started {
            turn.end_slot(slot.clone(), free(Err(error)));
        }
    }

    /// Sends the results that are ready, and records which members are blocked on the bus.
    ///
    /// The team records that itself, in the turn that causes it. If it waited for its members' reports, it would seem
    /// to be waiting whenever a message was on its way.
    pub(super) fn answer_members(&mut self, turn: &mut Turn) {
        let is_over = self.is_over();
        let mut calls = std::mem::take(&mut self.unanswered);
        for (name, member) in self.bus.members.iter().filter(|_| is_over) {
            match (turn.state.activity(&Slot::node(name.as_str())), member.idle_since) {
                (Some(Activity::ChildWaiting { .. }), Some(rest)) => {
                    calls.extend(self.bus.messages[&rest].call())
                }
                (Some(_), None) => turn.close_slot(Slot::node(name.as_str()), NodeStatus::Cancelled),
                _ => {}
            }
        }
        let mut answered = Vec::new();
        for call in calls {
            if let Some(result) = self.post_result(&call) {
                let run = turn.state.id.child(&Slot::node(&*call.0), 1);
                turn.send_signal(run, Signal::PostResult { call: call.1, result });
                answered.push(call.0);
            }
        }
        for (name, member) in &self.bus.members {
            let (slot, is_held) = (
                Slot::node(name.as_str()),
                !is_over && (member.idle_since.is_some() || !member.asking.is_empty()),
            );
            let (run, attempt) = (turn.state.id.child(&slot, 1), turn.state.record(&slot).attempt);
            match turn.state.activity(&slot) {
                Some(Activity::Supervising { .. }) if is_held => {
                    turn.emit(Event::Waiting { slot, wait: Wait::Child { run } });
                }
                Some(Activity::ChildWaiting { .. }) if !is_held && answered.contains(name) => {
                    let action = Action::Child { run, until: turn.after(Duration::MAX) };
                    turn.emit(Event::Started { slot, attempt, action, input: Json::default() });
                }
                _ => {}
            }
        }
    }
}
