//! What the bus makes of a member's post, which messages it refuses, and what it answers.

use serde_json::json;

use super::bus::{Call, Message, Number};
use super::{Pattern, TeamMachine};
use crate::run::{Action, Envelope, Event, Form, Json, Post, RunError, RunErrorKind, Slot, Wait};
use crate::scheduler::ledger::Activity;
use crate::scheduler::turn::{Turn, free};

impl TeamMachine {
    /// A post that comes again is only answered again.
    pub fn hear(&mut self, turn: &mut Turn, member: &Slot, call: &Slot, post: &Post, text: &Json) {
        if !turn.ledger.activity(member).is_some_and(Activity::has_child) {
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
        let (form, recipients) = match post {
            Post::Request { to } => (Form::Request, vec![Some(to.clone())]),
            Post::Notice { to: Some(to) } => (Form::Notice, vec![Some(to.clone())]),
            Post::Notice { to: None } => (Form::Notice, self.peers_of(&name).into_iter().map(Some).collect()),
            Post::Wake { .. } => (Form::Wake, vec![Some(name.clone())]),
            Post::Reply => (Form::Reply, vec![asker]),
        };
        for to in recipients {
            let envelope = Envelope {
                form,
                from: Some(name.clone()),
                to,
                cause,
                hops: hops + u32::from(form != Form::Reply),
                call: Some(call.clone()),
                traceparent: turn.ledger.spec.trace.traceparent(&turn.ledger.id.child(member, 1), call),
            };
            let refusal = self.refusal(&envelope);
            let slot = self.send(turn, envelope, text.clone());
            match (refusal, post) {
                (Some(cause), _) => {
                    turn.end_slot(slot, free(Err(RunError::new(RunErrorKind::Refused, cause))))
                }
                (None, Post::Wake { at }) => {
                    turn.emit(Event::Waiting { slot, wait: Wait::Timer { until: *at } })
                }
                (None, Post::Reply) => {
                    turn.end_slot(slot, free(Ok(Json::default())));
                    cause.into_iter().for_each(|handled| self.end_message(turn, handled, Ok(())));
                }
                (None, _) => {}
            }
            self.catch_up(turn);
        }
    }

    pub(super) fn send(&self, turn: &mut Turn, envelope: Envelope, text: Json) -> Slot {
        let (slot, action) =
            (Slot::message(self.bus.messages.len() as Number + 1), Action::Message(envelope.into()));
        turn.emit(Event::Started { slot: slot.clone(), attempt: 1, action, input: text });
        slot
    }

    pub(super) fn end_message(&self, turn: &mut Turn, number: Number, end: Result<(), RunError>) {
        if self.is_open(number) {
            turn.end_slot(Slot::message(number), free(end.map(|()| Json::default())));
        }
    }

    pub(super) fn is_open(&self, number: Number) -> bool {
        self.bus.messages.get(&number).is_some_and(|message| message.end.is_none())
    }

    /// A reply is never refused.
    fn refusal(&self, envelope: &Envelope) -> Option<String> {
        let (from, to) =
            (envelope.from.as_ref()?, envelope.to.as_ref().filter(|_| envelope.form != Form::Reply)?);
        let (Pattern::Peers(limits), Some(recipient)) = (&self.pattern, self.bus.members.get(to)) else {
            return Some(format!("you have no peer {to:?}"));
        };
        let cycle = self.bus.waits_through(to, from).filter(|_| envelope.form == Form::Request);
        Some(if let Some(failure) = &recipient.failure {
            format!("{to} has failed: {failure}")
        } else if let Some(cycle) = cycle {
            format!("circular wait: {from} -> {}; go on without asking {to}", cycle.join(" -> "))
        } else if envelope.hops > limits.max_hops.get() {
            format!(
                "this would be hop {} of a chain of messages, and the limit is {}",
                envelope.hops, limits.max_hops
            )
        } else if self.bus.messages.len() >= limits.max_messages.get() as usize {
            format!("the team has used its {} messages", limits.max_messages)
        } else if recipient.mailbox.len() + recipient.wakes.len() >= limits.mailbox.get() as usize {
            format!("the mailbox of {to} is full, with {} messages", limits.mailbox)
        } else {
            return None;
        })
    }

    /// `None` while the member must wait.
    pub(super) fn answer(&self, call: &Call) -> Option<Result<Json, RunError>> {
        let made = self.bus.messages.range(self.bus.calls.get(call)?.clone());
        let (_, first) = made.clone().next()?;
        let sequel = first.sequel.and_then(|number| Some((number, self.bus.messages.get(&number)?)));
        match (first.envelope.form, sequel) {
            (Form::Request, Some((_, reply))) => Some(Ok(reply.text.clone())),
            (Form::Request, None) => first.end.clone()?.err().map(Err),
            (Form::Reply, Some((number, next))) => Some(Ok(Json::new(next.worded(number).into()))),
            (Form::Reply, None) => self.is_over().then(|| Ok(Json::default())),
            (Form::Notice | Form::Wake, _) => {
                let (mut sent, mut refused) = (Vec::new(), Vec::new());
                for (number, message) in made {
                    match &message.end {
                        Some(Err(failure)) => refused.push(failure.cause.as_str()),
                        _ => sent.push(number),
                    }
                }
                Some(match sent.is_empty() {
                    true => Err(RunError::new(RunErrorKind::Refused, refused.join("; "))),
                    false => Ok(Json::new(json!({"sent": sent, "refused": refused}))),
                })
            }
        }
    }
}

impl Message {
    fn asker(&self) -> Option<&String> {
        self.envelope.from.as_ref().filter(|_| self.envelope.form == Form::Request)
    }

    /// As its recipient reads it.
    pub(super) fn worded(&self, number: Number) -> String {
        let text = self.text.as_str().unwrap_or_default();
        match (self.envelope.form, &self.envelope.from) {
            (_, None) => text.to_owned(),
            (Form::Request, Some(from)) => {
                format!("[message {number}: {from} asks, and waits for your answer]\n{text}")
            }
            (Form::Wake, _) => format!("[message {number}: you asked to be woken with this]\n{text}"),
            (_, Some(from)) => {
                format!("[message {number}: a notice from {from}, who will not see your answer]\n{text}")
            }
        }
    }
}
