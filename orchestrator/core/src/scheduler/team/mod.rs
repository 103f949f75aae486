//! The team machine. Its journal is the bus: every message passes through this one run, which numbers it,
//! and so sees each mailbox and each wait.

mod bus;
mod members;
mod pattern;
mod post;

use std::collections::BTreeSet;

use super::ledger::Ledger;
use super::turn::{Turn, free, millis};
use crate::agent::Agent;
use crate::run::{
    Envelope, Event, Form, Json, Millis, NodeStatus, Outcome, RunError, RunErrorKind, Slot, Wait,
};
use bus::{Bus, Call, Member, Number};
use members::slot_of;
use pattern::{Cue, Pattern};

pub struct TeamMachine {
    pattern: Pattern,
    library: Json,
    timeout: std::time::Duration,
    bus: Bus,
    /// Posts that may have got their answer in this step.
    unanswered: BTreeSet<Call>,
    /// It was retried, and has not yet woken its members.
    is_reopened: bool,
}

impl TeamMachine {
    /// `None` unless the agent is a team.
    pub fn of(team: Agent, library: &Json) -> Option<Self> {
        let members = team.members().1.into_iter().map(|name| (name.clone(), Member::default())).collect();
        Some(Self {
            pattern: team.peers.map(Pattern::Peers).or(team.debate.map(Pattern::Debate))?,
            library: library.clone(),
            timeout: team.timeout,
            bus: Bus { members, ..Bus::default() },
            unanswered: BTreeSet::new(),
            is_reopened: false,
        })
    }

    /// Gives the post that may now have its answer.
    pub fn apply(&mut self, event: &Event) -> Option<Call> {
        self.is_reopened &= matches!(event, Event::RunChanged { .. });
        if let Event::RunReopened { .. } = event {
            self.is_reopened = true;
            let relied_on = self.bus.members.iter_mut().filter(|(name, _)| self.pattern.relies_on(name));
            relied_on.for_each(|(_, member)| member.failure = None);
        }
        let number = self.bus.apply(event)?;
        self.bus.messages.get(&number)?.call()
    }

    fn catch_up(&mut self, turn: &mut Turn) {
        for event in turn.news() {
            let call = self.apply(event);
            self.unanswered.extend(call);
        }
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            self.catch_up(turn);
            if turn.ledger.status.has_ended() {
                return self.unanswered.clear();
            }
            let task = turn.ledger.spec.inputs["prompt"].as_str().unwrap_or("Answer the conversation above.");
            if std::mem::take(&mut self.is_reopened) {
                self.reopen(turn);
            } else if let Some(failure) = self.failure(turn) {
                turn.end_run(Err(failure));
            } else if let Some((number, failure)) = self.undeliverable() {
                self.end_message(turn, number, Err(failure));
            } else if let Some(cue) = self.next_cue(task) {
                self.cue(turn, cue);
            } else if let Some((member, number)) = self.deliverable() {
                self.deliver(turn, member, number);
            } else {
                self.answer_members(turn);
                if self.is_over() && turn.ledger.children().is_empty() {
                    let voice = self.bus.members.get(self.pattern.voice());
                    turn.end_run(Ok(voice.map(|voice| voice.last_word.clone()).unwrap_or_default()));
                }
                return self.catch_up(turn);
            }
        }
    }

    /// Only the time in which some member is at work counts.
    pub fn wake_at(&self, ledger: &Ledger) -> Option<Millis> {
        ledger.deadline(millis(self.timeout))
    }

    /// A member has ended, a wake rings, or a speaker's time is up.
    pub fn attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        let message = slot.message_number().and_then(|number| self.bus.messages.get(&number));
        if message.is_some_and(|message| message.envelope.form == Form::Request) {
            return turn
                .end_slot(slot, free(Err(RunError::new(RunErrorKind::TimedOut, "the time slice ran out"))));
        }
        turn.end_slot(slot, outcome);
    }

    fn failure(&self, turn: &Turn) -> Option<RunError> {
        if self.wake_at(turn.ledger).is_some_and(|at| at <= turn.now) {
            let limit = humantime::format_duration(self.timeout);
            return Some(RunError::new(
                RunErrorKind::TimedOut,
                format!("the team worked for {limit} without an answer"),
            ));
        }
        let mut relied_on = self.bus.members.iter().filter(|(name, _)| self.pattern.relies_on(name));
        let (name, failure) = relied_on.find_map(|(name, member)| Some((name, member.failure.as_ref()?)))?;
        (!self.is_over()).then(|| RunError::new(failure.kind, format!("member {name:?}: {failure}")))
    }

    fn undeliverable(&self) -> Option<(Number, RunError)> {
        self.bus.members.iter().find_map(|(name, member)| {
            let failure = member.failure.as_ref()?;
            let number = member.backlog().find(|number| self.is_open(*number))?;
            Some((number, RunError::new(RunErrorKind::Refused, format!("{name} has failed: {failure}"))))
        })
    }

    fn deliverable(&self) -> Option<(&str, Number)> {
        let mut free =
            self.bus.members.iter().filter(|(_, it)| it.handling.is_none() && it.failure.is_none());
        free.find_map(|(name, member)| Some((name.as_str(), *member.mailbox.front()?)))
    }

    fn cue(&self, turn: &mut Turn, Cue { to, text, slice }: Cue) {
        let traceparent = turn.ledger.spec.trace.traceparent(&turn.ledger.id, &slot_of(&to));
        let envelope = Envelope {
            form: Form::Request,
            from: None,
            to: Some(to),
            cause: None,
            hops: 0,
            call: None,
            traceparent,
        };
        let slot = self.send(turn, envelope, Json::new(text.into()));
        if let Some(slice) = slice {
            turn.emit(Event::Waiting { slot, wait: Wait::Timer { until: turn.after(slice) } });
        }
    }

    /// The members go on where they stopped, and post again what they were waiting on.
    fn reopen(&self, turn: &mut Turn) {
        for (name, _) in self.bus.members.iter().filter(|(_, member)| member.failure.is_none()) {
            if turn.ledger.record(&slot_of(name)).ended != Some(NodeStatus::Succeeded) {
                self.restart(turn, &slot_of(name));
            }
        }
        for (number, message) in self.bus.messages.iter().filter(|(_, message)| message.end.is_none()) {
            let until = match (&self.pattern, message.due) {
                (_, None) => continue,
                (Pattern::Debate(debate), _) => turn.after(debate.slice),
                (_, Some(due)) => due,
            };
            turn.emit(Event::Waiting { slot: Slot::message(*number), wait: Wait::Timer { until } });
        }
    }
}

#[cfg(test)]
mod tests;
