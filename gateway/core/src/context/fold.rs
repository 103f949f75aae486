//! Walks a conversation in order, and compacts wherever a request could have ended and a compaction was due.
//!
//! The result depends on the messages and the settings alone, so the next turn reproduces it and adds
//! to its end, and the provider's prompt cache keeps hitting.

use orkas_shared::tokens::Tokens;

use super::compaction::compact;
use super::history::FoldState;
use super::schedule::Due;
use super::speaker::{Speaker, next_result, parse_step};
use super::step::Slot;
use super::{Bounds, ContextSettings, Stage};
use crate::fingerprint::Fingerprint;
use crate::protocol::conversation::Conversation;
use crate::protocol::history::Role;

#[derive(Clone, Copy)]
pub struct Fold<'f, 'a> {
    pub conversation: &'f Conversation<'a>,
    pub settings: &'f ContextSettings,
    pub bounds: Bounds,
}

impl Fold<'_, '_> {
    pub fn role(&self, index: usize) -> Option<Role> {
        self.conversation.outlines().get(index).map(|outline| outline.role)
    }

    /// Returns a function from a message's index to the key of the checkpoint that ends there.
    pub fn checkpoint_keys(self) -> impl Fn(usize) -> Fingerprint {
        let Self { conversation, settings, bounds } = self;
        let terms =
            (settings.shape(), bounds, conversation.counting(), conversation.frame(), conversation.field());
        let terms = Fingerprint::default().with(&terms);
        move |index| terms.then(conversation.prefix(index))
    }

    /// Whether a request could have ended with the message at `index`.
    pub fn ends_request(&self, index: usize) -> bool {
        self.role(index + 1).is_none()
            || (self.role(index) != Some(Role::Assistant)
                && next_result(self.conversation, index + 1).is_none())
    }

    fn starts_reply(&self, index: usize) -> bool {
        index > 0
            && self.role(index) == Some(Role::Assistant)
            && self.role(index - 1) != Some(Role::Assistant)
    }

    /// Adds the messages up to and including `last`, and returns whether any of the history was changed.
    pub fn advance(&self, history: &mut FoldState, last: usize) -> bool {
        let (mut changed, mut first_large) = (false, None);
        for index in history.length..=last {
            if self.starts_reply(index) {
                history.cached = history.tokens;
                history.schedule.count_request();
            }
            changed |= self.append(history, index);
            let outline = self.conversation.outlines()[index];
            if matches!(outline.role, Role::Tool | Role::User)
                && self.settings.result_cap.is_some_and(|cap| outline.tokens > cap)
            {
                first_large.get_or_insert(index);
            }
            let is_waiting = first_large.is_some() || history.schedule.due(history.tokens) != Due::No;
            if !is_waiting || !self.ends_request(index) {
                continue;
            }
            if let Some((first, cap)) = first_large.take().zip(self.settings.result_cap) {
                self.cap_results(history, first, cap);
                changed = true;
            }
            let due = history.schedule.due(history.tokens);
            let compacts = match due {
                // The next turn goes on from this message, so it could not repeat a compaction here.
                _ if outline.role == Role::Assistant => history.tokens > self.bounds.limit,
                Due::No => false,
                Due::IfPersonSpeaks => self.is_persons_turn(index),
                Due::Yes => true,
            };
            if compacts {
                compact(*self, history, due);
                changed = true;
            }
        }
        changed
    }

    fn is_persons_turn(&self, index: usize) -> bool {
        self.role(index) == Some(Role::User) && {
            let parsed = parse_step(self.conversation, self.step_start(index)..index + 1);
            parsed.messages.end <= index || parsed.has(Speaker::Person)
        }
    }

    /// Returns the start of the step that the message at `index` answers, or `index` if it answers none.
    fn step_start(&self, index: usize) -> usize {
        let answers = |at: &usize| self.role(*at) != Some(Role::Assistant);
        let results =
            (0..index).rev().take_while(|at| answers(at) && next_result(self.conversation, at + 1).is_some());
        let agent = (0..index - results.count()).rev().take_while(|at| !answers(at));
        agent.last().unwrap_or(index)
    }

    /// The edit here is made before the message is first sent, so it breaks no cache.
    fn append(&self, history: &mut FoldState, index: usize) -> bool {
        let mut slot = Slot::whole(index, self.conversation.outlines()[index].tokens);
        if history.archive.has_removed_source && self.conversation.annotations(index).has_citations {
            slot.strip.citations = true;
            let written = self.conversation.rewrite(index, &[], slot.strip);
            (slot.tokens, slot.written) = (written.tokens, Some(written));
        }
        let changed = slot.written.is_some();
        (history.length, history.tokens) = (index + 1, history.tokens + slot.tokens);
        history.tail.push(slot);
        changed
    }

    /// Caps the results from the message at `first` on, which have not been sent yet. The opening is never cut.
    fn cap_results(&self, history: &mut FoldState, first: usize, cap: Tokens) {
        let has_spoken = |role| (0..first).any(|index| self.role(index) == Some(role));
        if self.role(first) == Some(Role::User) && !(has_spoken(Role::Assistant) && has_spoken(Role::User)) {
            return;
        }
        let parsed = parse_step(self.conversation, self.step_start(first)..history.length);
        let parsed = match parsed.messages.contains(&first) {
            true => parsed,
            false => parse_step(self.conversation, first..history.length),
        };
        let unsent = history.tail.iter_mut().rev().take_while(|slot| slot.index >= first);
        for slot in unsent {
            let before = slot.tokens;
            slot.cap_results(self.conversation, &parsed, cap);
            history.tokens -= before - slot.tokens;
            history.removed.add_if_any(Stage::Condense, before - slot.tokens);
        }
    }
}
