//! Turns a member's post into messages, refuses those that break a limit, and computes the post's result.

use serde_json::json;

use super::bus::{MessageNumber, PostId, TeamMessage};
use super::{TeamKind, TeamMachine};
use crate::run::{Action, Envelope, Event, Json, MessageKind, Post, RunError, Slot, Wait};
use crate::scheduler::state::Activity;
use crate::scheduler::turn::{Turn, free};

impl TeamMachine {
    /// A repeated post only gets its result again.
    pub fn on_post(&mut self, turn: &mut Turn, member: &Slot, call: &Slot, post: &Post, text: &Json) {
        if !turn.state.activity(member).is_some_and(Activity::has_child) {
            return;
        }
        let (name, key) = (member.node.to_string(), (member.node.to_string(), call.clone()));
        if self.bus.calls.contains_key(&key) {
            self.unanswered.insert(key);
            return;
        }
        let cause = self.bus.members.get(&name).and_then(|member| member.handling);
        let handled = cause.and_then(|cause| self.bus.messages.get(&cause));
        let (asker, hops) = handled.map_or((None, 0), |it| (it.asker().cloned(), it.envelope.hops));
        let (kind, recipients) = match post {
            Post::Request { to } => (MessageKind::Request, vec![Some(to.clone())]),
            Post::Notice { to: Some(to) } => (MessageKind::Notice, vec![Some(to.clone())]),
            Post::Notice { to: None } => {
                (MessageKind::Notice, self.peers_of(&name).into_iter().map(Some).collect())
            }
            Post::Wake { .. } => (MessageKind::Wake, vec![Some(name.clone())]),
            Post::Reply => (MessageKind::Reply, vec![asker]),
        };
        for to in recipients {
            let envelope = Envelope {
                kind,
                from: Some(name.clone()),
                to,
                cause,
                hops: hops + u32::from(kind != MessageKind::Reply),
                call: Some(call.clone()),
                traceparent: turn.state.spec.trace.traceparent(&turn.state.id.child(member, 1), call),
            };
            let admitted = self.admit(&envelope);
            let slot = self.send(turn, envelope, text.clone());
            match (admitted, post) {
                (Err(error), _) => turn.end_slot(slot, free(Err(error))),
                (Ok(()), Post::Wake { at }) => {
                    turn.emit(Event::Waiting { slot, wait: Wait::Timer { until: *at } })
                }
                (Ok(()), Post::Reply) => {
                    turn.end_slot(slot, free(Ok(Json::default())));
                    cause.into_iter().for_each(|handled| self.end_message(turn, handled, Ok(())));
                }
                (Ok(()), _) => {}
            }
            self.apply_new_events(turn);
        }
    }

    pub(super) fn send(&self, turn: &mut Turn, envelope: Envelope, text: Json) -> Slot {
        let (slot, action) =
            (Slot::message(self.bus.messages.len() as MessageNumber + 1), Action::Message(envelope.into()));
        turn.emit(Event::Started { slot: slot.clone(), attempt: 1, action, input: text });
        slot
    }

    pub(super) fn end_message(&self, turn: &mut Turn, number: MessageNumber, end: Result<(), RunError>) {
        if self.is_open(number) {
            turn.end_slot(Slot::message(number), free(end.map(|()| Json::default())));
        }
    }

    pub(super) fn is_open(&self, number: MessageNumber) -> bool {
        self.bus.messages.get(&number).is_some_and(|message| message.end.is_none())
    }

    /// A reply is never refused.
    fn admit(&self, envelope: &Envelope) -> Result<(), RunError> {
        let to = envelope.to.as_ref().filter(|_| envelope.kind != MessageKind::Reply);
        let Some((from, to)) = envelope.from.as_ref().zip(to) else { return Ok(()) };
        let (TeamKind::Peers(limits), Some(recipient)) = (&self.kind, self.bus.members.get(to)) else {
            return Err(RunError::refused(format!("you have no peer {to:?}")));
        };
        let cycle = self.bus.waits_through(to, from).filter(|_| envelope.kind == MessageKind::Request);
        Err(RunError::refused(if let Some(error) = &recipient.error {
            format!("{to} has failed: {error}")
        } else if let Some(cycle) = cycle {
            format!("circular wait: {from} -> {}; go on without asking {to}", cycle.join(" -> "))
        } else if envelope.hops > limits.max_hops.get() {
            let (hop, limit) = (envelope.hops, limits.max_hops);
            format!("this would be hop {hop} of a chain of messages, and the limit is {limit}")
        } else if self.bus.messages.len() >= limits.max_messages.get() as usize {
            format!("the team has used its {} messages", limits.max_messages)
        } else if recipient.mailbox.len() + recipient.wakes.len() >= limits.mailbox.get() as usize {
            format!("the mailbox of {to} is full, with {} messages", limits.mailbox)
        } else {
            return Ok(());
        }))
    }

    /// Returns `None` while the member must wait.
    pub(super) fn post_result(&self, call: &PostId) -> Option<Result<Json, RunError>> {
        let made = self.bus.messages.range(self.bus.calls.get(call)?.clone());
        let (_, first) = made.clone().next()?;
        let follow_up = first.follow_up.and_then(|number| Some((number, self.bus.messages.get(&number)?)));
        match (first.envelope.kind, follow_up) {
            (MessageKind::Request, Some((_, reply))) => Some(Ok(reply.text.clone())),
            (MessageKind::Request, None) => first.end.clone()?.err().map(Err),
            (MessageKind::Reply, Some((number, next))) => {
                Some(Ok(Json::new(next.prompt_text(number).into())))
            }
            (MessageKind::Reply, None) => self.is_over().then(|| Ok(Json::default())),
            (MessageKind::Notice | MessageKind::Wake, _) => {
                let (mut sent, mut refused) = (Vec::new(), Vec::new());
                for (number, message) in made {
                    match &message.end {
                        Some(Err(error)) => refused.push(error.cause.as_str()),
                        _ => sent.push(number),
                    }
                }
                let report = Json::new(json!({"sent": sent, "refused": refused}));
                Some(if sent.is_empty() { Err(RunError::refused(refused.join("; "))) } else { Ok(report) })
            }
        }
    }
}

impl TeamMessage {
    fn asker(&self) -> Option<&String> {
        self.envelope.from.as_ref().filter(|_| self.envelope.kind == MessageKind::Request)
    }

    /// Returns the message as its recipient's model reads it.
    pub(super) fn prompt_text(&self, number: MessageNumber) -> String {
        let text = self.text.as_str().unwrap_or_default();
        match (self.envelope.kind, &self.envelope.from) {
            (_, None) => text.to_owned(),
            (MessageKind::Request, Some(from)) => {
                format!("[message {number}: {from} asks, and waits for your answer]\n{text}")
            }
            (MessageKind::Wake, _) => format!("[message {number}: you asked to be woken with this]\n{text}"),
            (_, Some(from)) => {
                format!("[message {number}: a notice from {from}, who will not see your answer]\n{text}")
            }
        }
    }
}
