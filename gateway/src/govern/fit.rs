//! Counts a call, and compresses it to its budget.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::call::Call;
use super::summarize;
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use orkas_gateway_core::context::savings::Saving;
use orkas_gateway_core::context::{Compressed, Mode, Stage};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::protocol::conversation::Conversation;
use orkas_gateway_core::protocol::provider_error::{self, Overflow};

/// Counting and compressing this much new text takes about a millisecond.
const LONG_TEXT_BYTES: usize = 128 << 10;

pub struct Fitted {
    pub tokens_in: Tokens,
    pub compressed: Option<Compressed>,
    /// What compression saves, or would save if it were enforced.
    pub saving: Option<Saving>,
}

impl Fitted {
    pub fn tokens_sent(&self) -> Tokens {
        self.compressed.as_ref().map_or(self.tokens_in, |compressed| compressed.tokens)
    }

    pub fn stages(&self) -> &[Stage] {
        self.compressed.as_ref().map_or(&[], |compressed| &compressed.stages)
    }
}

/// `window` is the most that the model takes, where that is known.
pub async fn fit(
    gateway: &Arc<Gateway>,
    call: &Arc<Call>,
    window: Option<Tokens>,
) -> Result<Fitted, GatewayError> {
    let is_long =
        call.document.novel_bytes() > LONG_TEXT_BYTES || call.document.bytes().len() > LARGE_BODY_BYTES;
    let (shared, own) = (gateway.clone(), call.clone());
    let mut fitted = offload_if(is_long, move || count_and_compress(&shared, &own, window)).await??;
    if let Some(compressed) = &mut fitted.compressed
        && let Some((summary_slot, route)) =
            compressed.summary_slot.as_ref().zip(call.route.summarizer.as_ref())
    {
        // Boxed, so that the many calls with no summarizer do not carry its state.
        let summary = Box::pin(summarize::summary(gateway, call, route, summary_slot)).await;
        if let Some(conversation) = conversation(gateway, call) {
            compressed.fill(&summary, &conversation);
            fitted.saving = Some(compressed.saving(&conversation));
        }
    }
    Ok(fitted)
}

/// Compresses further after the provider found `fitted` too long; `None` if that gains nothing.
pub async fn rescue(
    gateway: &Arc<Gateway>,
    call: &Arc<Call>,
    fitted: &Fitted,
    overflow: Overflow,
) -> Option<Fitted> {
    let window = window_in_our_count(fitted.tokens_sent(), call.ask.output_limit, overflow);
    fit(gateway, call, Some(window)).await.ok().filter(|smaller| smaller.tokens_sent() < fitted.tokens_sent())
}

/// The history that is sent can differ from the last turn's, as after a change of budget or once compression
/// stops, and so void its thinking. If that is why it was refused, takes the thinking out and returns true.
pub fn drop_refused_thinking(
    gateway: &Gateway,
    call: &Call,
    fitted: &mut Fitted,
    refusal: &CallError,
) -> bool {
    if !matches!(refusal, CallError::Provider(reply) if provider_error::is_about_bound_thinking(reply.body()))
    {
        return false;
    }
    let earlier = fitted.compressed.as_ref();
    let bare = conversation(gateway, call).and_then(|whole| Compressed::without_thinking(earlier, &whole));
    bare.map(|bare| fitted.compressed = Some(bare)).is_some()
}

/// `None` for an API with no history.
pub fn conversation<'c>(gateway: &Gateway, call: &'c Call) -> Option<Conversation<'c>> {
    let (format, counting) = (call.protocol.history()?, call.first_model().counting);
    let frame = call.protocol.frame(&call.document, counting, &gateway.counts);
    Some(Conversation::new(&call.document, format, counting, frame, &gateway.counts))
}

fn count_and_compress(
    gateway: &Gateway,
    call: &Call,
    window: Option<Tokens>,
) -> Result<Fitted, GatewayError> {
    let Some(conversation) = conversation(gateway, call) else {
        let tokens_in = call.protocol.frame(&call.document, call.first_model().counting, &gateway.counts);
        return Ok(Fitted { tokens_in, compressed: None, saving: None });
    };
    if !call.route.has_context && call.context_budget.is_none() {
        return Ok(Fitted { tokens_in: conversation.tokens(), compressed: None, saving: None });
    }
    let settings = call.context();
    let bounds = settings.bounds(call.context_budget.or(settings.budget), window);
    let compress = || gateway.compressor.compress(&conversation, settings, bounds);
    let compressed = call.protocol.may_compress(&call.document).then(compress).flatten();
    let saving = compressed.as_ref().map(|compressed| compressed.saving(&conversation));
    if settings.mode == Mode::Observe {
        return Ok(Fitted { tokens_in: conversation.tokens(), compressed: None, saving });
    }
    let fitted = Fitted { tokens_in: conversation.tokens(), compressed, saving };
    check_size(call, fitted.tokens_sent())?;
    Ok(fitted)
}

/// Refuses a request that is over the hard cap, or over the window of every target.
fn check_size(call: &Call, sent: Tokens) -> Result<(), GatewayError> {
    let windows = call.candidates.iter().map(|candidate| candidate.model.window.unwrap_or(Tokens::MAX));
    let limits =
        [("the route's hard cap", call.route.context.hard_cap), ("the model's window", windows.max())];
    match limits.into_iter().find_map(|(name, limit)| Some((name, limit.filter(|limit| sent > *limit)?))) {
        // Agents compact their own history when they read the opening words, and take the sizes from them.
        Some((name, limit)) => Err(ErrorKind::TooLong.error(format!(
            "prompt is too long: {sent} tokens > {limit} maximum. That is {name}, and compression cannot \
             remove enough: it keeps the prompt, the tools, the user's words and the instructions in force"
        ))),
        None => Ok(()),
    }
}

/// How many tokens, by our count, a provider that refused `sent` will take.
fn window_in_our_count(sent: Tokens, output_limit: Option<Tokens>, overflow: Overflow) -> Tokens {
    let estimate = overflow.window.map(|window| {
        let room = window - output_limit.unwrap_or_default().min(window / 2);
        let their_size = overflow.size.unwrap_or(sent).max(sent).max(Tokens(1));
        room * sent.0 / their_size.0 * 9 / 10
    });
    let Tokens(estimate) = estimate.filter(|estimate| *estimate < sent).unwrap_or(sent / 2);
    // Rounding keeps the budget, and so the compressed prefix, the same from one turn to the next.
    let step = 1 << estimate.max(8).ilog2().saturating_sub(2);
    Tokens(estimate / step * step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rescue_aims_below_the_window_as_the_provider_counts() {
        for (sent, output_limit, window, size, expected) in [
            (30_000, None, Some(8192), Some(30_000), 7168),
            (31_000, None, Some(8192), Some(31_200), 7168),
            (30_000, None, Some(8192), Some(60_000), 3584),
            (30_000, Some(4000), Some(8192), None, 3584),
            (30_000, None, None, None, 14_336),
            (4000, None, Some(8192), None, 1792),
        ] {
            let overflow = Overflow { window: window.map(Tokens), size: size.map(Tokens) };
            assert_eq!(
                window_in_our_count(Tokens(sent), output_limit.map(Tokens), overflow),
                Tokens(expected)
            );
        }
    }
}
