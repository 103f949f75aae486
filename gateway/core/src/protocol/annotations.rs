//! What some APIs attach to messages, and compression must respect: cache marks, signed thinking and citations.

use super::history::{Outline, Role};
use crate::fingerprint::Fingerprint;

#[derive(Clone, Copy, Debug, Default)]
pub struct Annotations {
    /// Identifies the message, ignoring its cache marks.
    pub fingerprint: Fingerprint,
    pub is_marked: bool,
    /// It holds thinking, which the provider checks.
    pub is_signed: bool,
    /// The provider would refuse it without the turn before it.
    pub is_tied: bool,
    /// It follows a step that had thinking, in a request whose last turn must open with thinking.
    pub needs_thinking: bool,
    /// It holds a document or a search result, which later messages may cite.
    pub has_source: bool,
    pub has_citations: bool,
    /// It holds the provider's own summary, which replaces all that is before it.
    pub supersedes: bool,
}

/// Marks each unsigned step of a tool loop that follows a step with thinking.
pub fn mark_need_of_thinking(messages: &mut [Annotations], outlines: &[Outline]) {
    let mut has_thought = false;
    for (message, outline) in messages.iter_mut().zip(outlines) {
        has_thought = message.is_signed || (has_thought && outline.role != Role::User);
        message.needs_thinking = has_thought && !message.is_signed;
    }
}

/// Returns a fingerprint of the history up to each message, ignoring cache marks.
pub fn prefixes(scope: Fingerprint, messages: &[Annotations]) -> Vec<Fingerprint> {
    let extend = |prefix: &mut Fingerprint, message: &Annotations| {
        *prefix = prefix.then(message.fingerprint);
        Some(*prefix)
    };
    messages.iter().scan(scope, extend).collect()
}
