//! Chooses each attempt's output limit: what the budget granted, within what the target's model takes.

use orkas_gateway_core::protocol::output_limit::{LimitError, OutputCap, usual_field};
use orkas_gateway_core::protocol::provider_error::Overflow;
use orkas_gateway_core::provider::OutputLimitField;
use orkas_shared::tokens::Tokens;

use super::call::{Call, Candidate};
use super::reserve::ASSUMED_MAX_OUTPUT;

/// A client is better served by an overflow, on which it can compact, than by a limit below this.
const MIN_USEFUL_OUTPUT: Tokens = Tokens(4096);
/// What a server's chat template may add to the input, such as a default system prompt.
const TEMPLATE_TOKENS: Tokens = Tokens(64);

/// What one target was last sent, and what its refusals have shown.
#[derive(Default)]
pub struct OutputLimit {
    /// The limit of the last attempt, whether the client or the gateway set it.
    sent: Option<Tokens>,
    is_set_by_gateway: bool,
    may_change_field: bool,
    learned_max: Option<Tokens>,
    learned_field: Option<OutputLimitField>,
}

/// What is left for output in a window that a call has overflowed.
#[derive(Clone, Copy)]
pub struct OutputRoom {
    pub window: Tokens,
    /// The input by the provider's count.
    pub input: Tokens,
    pub output: Tokens,
}

impl OutputLimit {
    pub fn for_attempt(
        &mut self,
        call: &Call,
        Candidate { target, model, .. }: &Candidate,
        input: Tokens,
        granted: Option<Tokens>,
        is_translated: bool,
    ) -> OutputCap {
        let asked = call.params.output_limit;
        // No limit is added to a request if the model cannot write more than was granted anyway.
        let is_needed =
            |limit: &Tokens| asked.is_some() || *limit < model.max_output.unwrap_or(ASSUMED_MAX_OUTPUT);
        let mut limits = [granted.or(call.output_budget).filter(is_needed), self.learned_max, None];
        if is_translated || limits[0].is_some() {
            limits[2] = asked.into_iter().chain(model.max_output).min();
        }
        let tokens = limits.into_iter().flatten().min().map(|limit| {
            // Some models' windows cover the input alone, so a sixteenth is always left.
            let room = |window: Tokens| (window - input - input / 16 - TEMPLATE_TOKENS).max(window / 16);
            limit.min(model.window.map_or(limit, room).max(call.params.min_output))
        });
        let known_field = self.learned_field.or(target.provider.output_limit_field);
        let field = known_field.unwrap_or_else(|| usual_field(model.accepts));
        self.sent = tokens.or(asked);
        self.is_set_by_gateway = tokens.is_some();
        self.may_change_field = known_field.is_none() && field == OutputLimitField::MaxTokens;
        OutputCap { tokens, field }
    }

    /// Returns whether another attempt would be sent a limit that the target may take.
    pub fn on_refused(&mut self, error: LimitError, call: &Call) -> bool {
        match error {
            _ if !self.is_set_by_gateway => false,
            LimitError::Above(max) => self.lower_to(max, call),
            LimitError::MaxTokensUnsupported => {
                self.learned_field = Some(OutputLimitField::MaxCompletionTokens);
                self.may_change_field
            }
        }
    }

    /// Returns `None` unless the provider named its window, and counted the output limit against it.
    pub fn room_after(&self, overflow: Overflow, counted_input: Tokens) -> Option<OutputRoom> {
        let (window, sent) = overflow.window.zip(self.sent).filter(|_| overflow.counts_output)?;
        let estimate = (counted_input + counted_input / 4 + TEMPLATE_TOKENS)
            .max(overflow.size.unwrap_or_default() - sent);
        let input = overflow.input.unwrap_or(estimate);
        // If an estimate has failed once, the limit is halved.
        let ceiling = if self.learned_max.is_some() && overflow.input.is_none() { sent / 2 } else { sent };
        Some(OutputRoom { window, input, output: (window - input).min(ceiling) })
    }

    /// Returns whether the limit was lowered to fit, which it is not if too little of it would be left.
    pub fn fit(&mut self, room: OutputRoom, call: &Call) -> bool {
        // A client that set no limit would have been given whatever the window had left.
        let is_useful =
            call.params.output_limit.is_none() || room.output >= MIN_USEFUL_OUTPUT.min(room.window / 8);
        is_useful && self.lower_to(room.output, call)
    }

    pub fn lower_to(&mut self, max: Tokens, call: &Call) -> bool {
        let is_lower = max >= call.params.min_output && Some(max) < self.sent;
        if is_lower {
            self.learned_max = Some(max);
        }
        is_lower
    }
}
