//! Computes a team's messages and mailboxes from its events. A member handles one message at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use crate::run::{Action, Envelope, Event, Json, MessageKind, Millis, NodeStatus, RunError, Slot, Wait};

pub type MessageNumber = u32;

/// A member's name, and the slot of its run that posted.
pub type PostId = (String, Slot);

#[derive(Default)]
pub struct Bus {
    pub messages: BTreeMap<MessageNumber, TeamMessage>,
    pub members: BTreeMap<String, MemberState>,
    /// The messages that each post made.
    pub calls: HashMap<PostId, Range<MessageNumber>>,
    /// The requests that the team itself has sent.
    pub turns: Vec<MessageNumber>,
}

pub struct TeamMessage {
    pub envelope: Envelope,
    pub text: Json,
    /// When a wake-up is due, or a request times out.
    pub due: Option<Millis>,
    pub is_delivered: bool,
    pub end: Option<Result<(), RunError>>,
    /// For a request, its reply. For a reply, the next message that its sender was given.
    pub follow_up: Option<MessageNumber>,
}

#[derive(Default)]
pub struct MemberState {
    pub mailbox: VecDeque<MessageNumber>,
    /// Its wake-ups that are not due yet.
    pub wakes: BTreeSet<MessageNumber>,
    pub handling: Option<MessageNumber>,
    /// Its last reply, while it waits for a message.
    pub idle_since: Option<MessageNumber>,
    /// Its requests that have no reply yet.
    pub asking: BTreeSet<MessageNumber>,
    /// The last of its replies that went to no peer.
    pub last_answer: Json,
    pub error: Option<RunError>,
}

impl MemberState {
    /// Returns every message to this member that it has not finished handling.
    pub fn backlog(&self) -> impl Iterator<Item = MessageNumber> {
        self.handling.iter().chain(&self.mailbox).chain(&self.wakes).copied()
    }
}

impl TeamMessage {
    pub fn call(&self) -> Option<PostId> {
        self.envelope.from.clone().zip(self.envelope.call.clone())
    }
}

impl Bus {
    /// Returns the message whose post may now have a result.
    pub fn apply(&mut self, event: &Event) -> Option<MessageNumber> {
        match event {
            Event::Started { slot, action: Action::Message(envelope), input, .. } => {
                self.take(slot.message_number()?, envelope, input);
                slot.message_number()
            }
            Event::Waiting { slot, wait: Wait::Timer { until } } => {
                self.messages.get_mut(&slot.message_number()?)?.due = Some(*until);
                None
            }
            Event::Delivered { slot } => self.deliver(slot.message_number()?),
            // What the team's failure cancelled continues when the team is retried.
            Event::Ended { status: NodeStatus::Cancelled, .. } => None,
            Event::Ended { slot, error, .. } => match slot.message_number() {
                Some(number) => self.end(number, error.clone().map_or(Ok(()), Err)),
                None => {
                    self.members.get_mut(&*slot.node)?.error = error.clone();
                    None
                }
            },
            _ => None,
        }
    }

    fn member(&mut self, name: &Option<String>) -> Option<&mut MemberState> {
        self.members.get_mut(name.as_ref()?)
    }

    fn take(&mut self, number: MessageNumber, envelope: &Envelope, text: &Json) {
        let Envelope { kind, from, to, cause, .. } = envelope;
        let (envelope, text) = (envelope.clone(), text.clone());
        match (kind, self.member(from)) {
            (MessageKind::Request, Some(sender)) => _ = sender.asking.insert(number),
            (MessageKind::Request, None) => self.turns.push(number),
            (MessageKind::Wake, Some(sender)) => _ = sender.wakes.insert(number),
            (MessageKind::Reply, Some(sender)) => {
                (sender.handling, sender.idle_since) = (None, Some(number));
                if to.is_none() {
                    sender.last_answer = text.clone();
                }
                let handled = cause.and_then(|cause| self.messages.get_mut(&cause));
                if let Some(handled) = handled.filter(|handled| handled.end.is_none()) {
                    handled.follow_up = Some(number);
                }
            }
            _ => {}
        }
        if let (MessageKind::Request | MessageKind::Notice, Some(recipient)) = (kind, self.member(to)) {
            recipient.mailbox.push_back(number);
        }
        let message =
            TeamMessage { envelope, text, due: None, is_delivered: false, end: None, follow_up: None };
        if let Some(call) = message.call() {
            self.calls.entry(call).or_insert(number..number).end = number.saturating_add(1);
        }
        self.messages.insert(number, message);
    }

    fn deliver(&mut self, number: MessageNumber) -> Option<MessageNumber> {
        let message = self.messages.get_mut(&number)?;
        message.is_delivered = true;
        let recipient = self.members.get_mut(message.envelope.to.as_ref()?)?;
        recipient.mailbox.pop_front();
        recipient.handling = Some(number);
        let rest = recipient.idle_since.take()?;
        self.messages.get_mut(&rest)?.follow_up = Some(number);
        Some(rest)
    }

    fn end(&mut self, number: MessageNumber, end: Result<(), RunError>) -> Option<MessageNumber> {
        let message = self.messages.get_mut(&number)?;
        let (Envelope { kind, from, to, .. }, has_failed) = (message.envelope.clone(), end.is_err());
        message.end = Some(end);
        if let Some(sender) = self.member(&from) {
            sender.asking.remove(&number);
        }
        let recipient = self.member(&to)?;
        let was_set = recipient.wakes.remove(&number);
        if has_failed {
            recipient.mailbox.retain(|waiting| *waiting != number);
        } else if was_set {
            recipient.mailbox.push_back(number);
        }
        (kind == MessageKind::Request).then_some(number)
    }

    /// Returns a chain of open requests that leads from one member to another, including both.
    pub fn waits_through<'a>(&'a self, from: &'a str, to: &'a str) -> Option<Vec<&'a str>> {
        let (mut chains, mut seen) = (VecDeque::from([vec![from]]), BTreeSet::from([from]));
        while let Some(chain) = chains.pop_front() {
            let last = *chain.last()?;
            if last == to {
                return Some(chain);
            }
            let requests = self.members.get(last).into_iter().flat_map(|member| &member.asking);
            let asked = requests.filter_map(|number| self.messages.get(number)?.envelope.to.as_deref());
            chains.extend(asked.filter(|next| seen.insert(next)).map(|next| [&chain[..], &[next]].concat()));
        }
        None
    }
}
