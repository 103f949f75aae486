//! The state machine of a team. Its journal is the bus: every message passes through this one run, which numbers it,
//! and so knows every mailbox and every wait.

mod bus;
mod kind;
mod members;
mod post;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::state::RunState;
use super::turn::{Turn, free, millis};
use crate::run::{
    Agent, Envelope, Event, FrozenLibrary, Json, MessageKind, Millis, NodeStatus, Outcome, RunError, Slot,
    Wait,
};
use bus::{Bus, MemberState, MessageNumber, PostId};
use kind::{TeamKind, TeamRequest};

pub struct TeamMachine {
    kind: TeamKind,
    library: Arc<FrozenLibrary>,
    timeout: std::time::Duration,
    bus: Bus,
    /// The posts whose result may have become known in this turn.
    unanswered: BTreeSet<PostId>,
    /// The run was retried, and has not yet restarted its members.
    is_reopened: bool,
}

impl TeamMachine {
    /// Returns `None` unless the agent is a team.
    pub fn new(team: &Agent, library: &Arc<FrozenLibrary>) -> Option<Self> {
        let members = team.members().map(|name| (name.clone(), MemberState::default())).collect();
        Some(Self {
            kind: team.peers.clone().map(TeamKind::Peers).or(team.debate.clone().map(TeamKind::Debate))?,
            library: library.clone(),
            timeout: team.timeout,
            bus: Bus { members, ..Bus::default() },
            unanswered: BTreeSet::new(),
            is_reopened: false,
        })
    }

    /// Returns the post whose result may now be known.
    pub fn apply(&mut self, event: &Event) -> Option<PostId> {
        self.is_reopened &= matches!(event, Event::RunChanged { .. });
        if let Event::RunReopened { .. } = event {
            self.is_reopened = true;
            let relied_on = self.bus.members.iter_mut().filter(|(name, _)| self.kind.relies_on(name));
            relied_on.for_each(|(_, member)| member.error = None);
        }
        let number = self.bus.apply(event)?;
        self.bus.messages.get(&number)?.call()
    }

    fn apply_new_events(&mut self, turn: &mut Turn) {
        for event in turn.take_new_events() {
            let call = self.apply(event);
            self.unanswered.extend(call);
        }
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            self.apply_new_events(turn);
            if turn.state.status.has_ended() {
                return self.unanswered.clear();
            }
            let task = turn.state.spec.inputs["prompt"].as_str().unwrap_or("Answer the conversation above.");
            if std::mem::take(&mut self.is_reopened) {
                self.reopen(turn);
            } else if let Some(error) = self.error(turn) {
                turn.end_run(Err(error));
            } else if let Some((number, error)) = self.undeliverable() {
                self.end_message(turn, number, Err(error));
            } else if let Some(request) = self.next_request(task) {
                self.send_request(turn, request);
            } else if let Some((member, number)) = self.deliverable() {
                self.deliver(turn, member, number);
            } else {
                self.answer_members(turn);
                if self.is_over() && turn.state.slots.children().is_empty() {
                    let leader = self.bus.members.get(self.kind.leader());
                    turn.end_run(Ok(leader.map(|leader| leader.last_answer.clone()).unwrap_or_default()));
                }
                return self.apply_new_events(turn);
            }
        }
    }

    /// Only the time in which some member is at work counts.
    pub fn wake_at(&self, state: &RunState) -> Option<Millis> {
        state.deadline(millis(self.timeout))
    }

    /// Handles the end of a member's run, of a `wake_me` timer or of a speaker's time.
    pub fn on_attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        let message = slot.message_number().and_then(|number| self.bus.messages.get(&number));
        if message.is_some_and(|message| message.envelope.kind == MessageKind::Request) {
            return turn.end_slot(slot, free(Err(RunError::timed_out("the time slice ran out"))));
        }
        turn.end_slot(slot, outcome);
    }

    fn error(&self, turn: &Turn) -> Option<RunError> {
        if self.wake_at(turn.state).is_some_and(|at| at <= turn.now) {
            let limit = humantime::format_duration(self.timeout);
            return Some(RunError::timed_out(format!("the team worked for {limit} without an answer")));
        }
        let mut relied_on = self.bus.members.iter().filter(|(name, _)| self.kind.relies_on(name));
        let (name, error) = relied_on.find_map(|(name, member)| Some((name, member.error.as_ref()?)))?;
        (!self.is_over()).then(|| RunError::new(error.kind, format!("member {name:?}: {error}")))
    }

    fn undeliverable(&self) -> Option<(MessageNumber, RunError)> {
        self.bus.members.iter().find_map(|(name, member)| {
            let error = member.error.as_ref()?;
            let number = member.backlog().find(|number| self.is_open(*number))?;
            Some((number, RunError::refused(format!("{name} has failed: {error}"))))
        })
    }

    fn deliverable(&self) -> Option<(&str, MessageNumber)> {
        let mut free = self.bus.members.iter().filter(|(_, it)| it.handling.is_none() && it.error.is_none());
        free.find_map(|(name, member)| Some((name.as_str(), *member.mailbox.front()?)))
    }

    fn send_request(&self, turn: &mut Turn, TeamRequest { to, text, slice }: TeamRequest) {
        let traceparent = turn.state.spec.trace.traceparent(&turn.state.id, &Slot::node(&*to));
        let envelope = Envelope {
            kind: MessageKind::Request,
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

    /// The members continue where they stopped, and repeat the posts that they were waiting on.
    fn reopen(&self, turn: &mut Turn) {
        for (name, _) in self.bus.members.iter().filter(|(_, member)| member.error.is_none()) {
            if turn.state.record(&Slot::node(name.as_str())).ended != Some(NodeStatus::Succeeded) {
                self.restart(turn, &Slot::node(name.as_str()));
            }
        }
        for (number, message) in self.bus.messages.iter().filter(|(_, message)| message.end.is_none()) {
            let until = match (&self.kind, message.due) {
                (_, None) => continue,
                (TeamKind::Debate(debate), _) => turn.after(debate.slice),
                (_, Some(due)) => due,
            };
            turn.emit(Event::Waiting { slot: Slot::message(*number), wait: Wait::Timer { until } });
        }
    }
}

#[cfg(test)]
mod tests;
