//! What compression saves, in tokens and in the bill of a provider that caches prompts.

use orkas_shared::tokens::Tokens;

use super::{Compressed, Stage};
use crate::protocol::conversation::Conversation;
use crate::protocol::history::Role;

/// What a cached and a newly cached token cost, against a plain one.
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE: f64 = 1.25;

/// The tokens that each stage took out of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Removed([Option<Tokens>; Stage::ALL.len()]);

impl Removed {
    pub(super) fn add(&mut self, stage: Stage, tokens: Tokens) {
        *self.0[stage as usize].get_or_insert_default() += tokens;
    }

    pub(super) fn add_if_any(&mut self, stage: Stage, tokens: Tokens) {
        if tokens > Tokens::ZERO {
            self.add(stage, tokens);
        }
    }

    pub fn total(&self) -> Tokens {
        self.0.iter().flatten().copied().sum()
    }

    /// Returns `None` if the stage changed nothing.
    pub fn by(&self, stage: Stage) -> Option<Tokens> {
        self.0[stage as usize]
    }
}

/// The price of a request in plain input tokens, when `cached` of its `tokens` repeat the request before.
pub fn cost(tokens: Tokens, cached: Tokens) -> f64 {
    cached.min(tokens).0 as f64 * CACHE_READ + (tokens - cached).0 as f64 * CACHE_WRITE
}

#[derive(Clone, Copy, Debug)]
pub struct Saving {
    pub removed: Removed,
    /// In plain input tokens. It is below zero where a broken cache cost more than the cut saved.
    pub net: f64,
}

impl Compressed {
    pub fn cost(&self) -> f64 {
        cost(self.tokens, self.cached)
    }

    pub fn saving(&self, conversation: &Conversation<'_>) -> Saving {
        Saving { removed: self.removed, net: uncompressed_cost(conversation) - self.cost() }
    }
}

/// The price of the conversation as it came. The request before it ended where the assistant last began.
fn uncompressed_cost(conversation: &Conversation<'_>) -> f64 {
    let outlines = conversation.outlines();
    let answers =
        |at: &usize| outlines[*at].role == Role::Assistant && outlines[at - 1].role != Role::Assistant;
    let tokens = conversation.tokens();
    let fresh =
        (1..outlines.len()).rfind(answers).map(|at| outlines[at..].iter().map(|new| new.tokens).sum());
    cost(tokens, tokens - fresh.unwrap_or(tokens))
}
