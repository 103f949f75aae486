//! A member is a child run. It starts with its first message, and lasts as long as the team.

use std::time::Duration;

use serde_json::json;

use super::TeamMachine;
use super::bus::Number;
use crate::agent::Seat;
use crate::run::{Action, Event, Json, NodeStatus, Signal, Slot, Wait};
use crate::scheduler::agent::child_run;
use crate::scheduler::budget::Claim;
use crate::scheduler::ledger::Activity;
use crate::scheduler::turn::{Child, Turn, free};

pub fn slot_of(member: &str) -> Slot {
    Slot { node: member.into(), item: None }
}

impl TeamMachine {
    pub(super) fn deliver(&self, turn: &mut Turn, member: &str, number: Number) {
        turn.emit(Event::Delivered { slot: Slot::message(number) });
        let slot = slot_of(member);
        if let (None, Some(message)) = (turn.ledger.record(&slot).child, self.bus.messages.get(&number)) {
            let prompt = format!("{}\n\n{}", self.briefing(member), message.worded(number));
            let messages = self.pattern.relies_on(member).then(|| &turn.ledger.spec.inputs["messages"]);
            let seat = Seat { peers: self.peers_of(member) };
            let inputs = json!({"prompt": prompt, "messages": messages, "seat": seat});
            self.start_member(turn, &slot, Json::new(inputs));
        }
    }

    /// After a crash or a retry.
    pub fn restart(&self, turn: &mut Turn, slot: &Slot) {
        if let Some((_, inputs)) = turn.ledger.record(slot).child {
            self.start_member(turn, slot, inputs);
        }
    }

    fn start_member(&self, turn: &mut Turn, slot: &Slot, inputs: Json) {
        let share =
            turn.ledger.spec.budget.tokens.map(|tokens| tokens / self.bus.members.len().max(1) as u64);
        let claim = Claim { share, can_wait: false, will_retry: false };
        // No caller can give a seat, so it is added past the check of inputs. The team keeps the time.
        let started =
            child_run(&self.library, &slot.node, json!({"prompt": "seat"}), claim).and_then(|child| {
                turn.start_child(slot.clone(), Child { inputs, timeout: Duration::MAX, ..child })
            });
        if let Err(failure) = started {
            turn.end_slot(slot.clone(), free(Err(failure)));
        }
    }

    /// Sends the answers that are ready, and notes who is held up by the bus.
    ///
    /// The team notes that itself, in the step that causes it. Were it to wait for its members' word, it would
    /// seem to be waiting whenever a message was on its way.
    pub(super) fn answer_members(&mut self, turn: &mut Turn) {
        let is_over = self.is_over();
        let mut calls = std::mem::take(&mut self.unanswered);
        for (name, member) in self.bus.members.iter().filter(|_| is_over) {
            match (turn.ledger.activity(&slot_of(name)), member.resting) {
                (Some(Activity::ChildWaiting { .. }), Some(rest)) => {
                    calls.extend(self.bus.messages[&rest].call())
                }
                (Some(_), None) => turn.pass_over(slot_of(name), NodeStatus::Cancelled),
                _ => {}
            }
        }
        let mut answered = Vec::new();
        for call in calls {
            if let Some(result) = self.answer(&call) {
                let run = turn.ledger.id.child(&slot_of(&call.0), 1);
                turn.tell(run, Signal::PostResult { call: call.1, result });
                answered.push(call.0);
            }
        }
        for (name, member) in &self.bus.members {
            let (slot, is_held) =
                (slot_of(name), !is_over && (member.resting.is_some() || !member.asking.is_empty()));
            let (run, attempt) = (turn.ledger.id.child(&slot, 1), turn.ledger.record(&slot).attempt);
            match turn.ledger.activity(&slot) {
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
