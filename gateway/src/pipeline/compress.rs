//! Counts a call's input, and compresses it to its budget.

use std::sync::Arc;

use orkas_gateway_core::context::savings::Saving;
use orkas_gateway_core::context::{Compressed, Mode};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::pricing::Features;
use orkas_gateway_core::protocol::unforeseen::UnforeseenInput;
use orkas_shared::tokens::Tokens;

use super::call::Call;
use super::{pricing, summarize};
use crate::gateway::Gateway;
use crate::telemetry::CompressionRecord;

/// Counting and compressing this much new text takes about a millisecond.
const LONG_TEXT_BYTES: usize = 128 << 10;
const MANY_MESSAGES: usize = 4000;

/// A call's input as it will be sent.
pub struct Input {
    tokens_in: Tokens,
    pub compressed: Option<Compressed>,
    /// What compression saves, or would save if it were enforced.
    pub saving: Option<Saving>,
    /// What it asks for beyond text.
    pub features: Option<Arc<Features>>,
    /// What the messages ask the provider to add.
    pub unforeseen: UnforeseenInput,
}

impl Input {
    fn unchanged(tokens_in: Tokens) -> Self {
        Self {
            tokens_in,
            compressed: None,
            saving: None,
            features: None,
            unforeseen: UnforeseenInput::default(),
        }
    }

    pub fn tokens_sent(&self) -> Tokens {
        self.compressed.as_ref().map_or(self.tokens_in, |compressed| compressed.tokens)
    }

    pub fn record(&self) -> CompressionRecord {
        let stages =
            self.compressed.iter().flat_map(|compressed| &compressed.stages).map(|stage| stage.name());
        let stages = stages.collect::<Vec<_>>().join(",");
        CompressionRecord { tokens_in: self.tokens_in, tokens_sent: self.tokens_sent(), stages }
    }
}

/// `window` is the most input that the model takes, where that is known.
pub async fn compress(
    gateway: &Arc<Gateway>,
    call: &Arc<Call>,
    window: Option<Tokens>,
) -> Result<Input, GatewayError> {
    let messages = call.protocol.history().map_or(0, |history| call.document.items(history.field()).len());
    let is_long =
        call.document.novel_bytes() > LONG_TEXT_BYTES || messages > MANY_MESSAGES || call.is_large();
    // Text that was seen before is long work too if no checkpoint covers it, as after a change of budget.
    let mut input = if is_long { None } else { count_and_compress(call, window, 2 * LONG_TEXT_BYTES)? };
    if input.is_none() {
        input = call.offload_if(true, move |call| count_and_compress(call, window, usize::MAX)).await??;
    }
    let mut input = input.expect("with no limit, nothing is too much work");
    if let Some(compressed) = &mut input.compressed
        && let Some((slot, route)) = compressed.summary_slot.as_ref().zip(call.route.summarizer.as_ref())
    {
        // Boxed, so that the many calls with no summarizer do not carry its state.
        let summary = Box::pin(summarize::summary(gateway, call, route, slot)).await;
        if let Some(conversation) = call.conversation() {
            compressed.fill(&summary, &conversation);
            input.saving = Some(compressed.saving(&conversation));
        }
    }
    Ok(input)
}

/// Compresses the call for a smaller window. Returns `None` if that makes it no smaller than `input`.
pub async fn shrink(
    gateway: &Arc<Gateway>,
    call: &Arc<Call>,
    input: &Input,
    window: Option<Tokens>,
) -> Option<Input> {
    compress(gateway, call, window).await.ok().filter(|smaller| smaller.tokens_sent() < input.tokens_sent())
}

/// Thinking that is bound to its history is void once that history differs from the last turn's, as it does
/// after a change of budget. Returns `None` if `input` has no thinking to remove.
pub fn without_thinking(call: &Call, input: &Input) -> Option<Input> {
    let compressed = Compressed::without_thinking(input.compressed.as_ref(), &call.conversation()?)?;
    Some(Input { compressed: Some(compressed), features: input.features.clone(), ..*input })
}

/// Returns `None` if it would have to compress more than `max_new_bytes`.
fn count_and_compress(
    call: &Call,
    window: Option<Tokens>,
    max_new_bytes: usize,
) -> Result<Option<Input>, GatewayError> {
    let Some(conversation) = call.conversation() else {
        return Ok(Some(Input::unchanged(call.frame_tokens())));
    };
    let mut input = Input::unchanged(conversation.tokens());
    input.features = pricing::features(call, &conversation)?;
    input.unforeseen = conversation.unforeseen_input(&call.caches.counts);
    if !call.route.has_context && call.context_budget.is_none() {
        return Ok(Some(input));
    }
    let settings = call.context();
    if call.protocol.may_compress(&call.document) {
        let bounds = settings.bounds(call.context_budget.or(settings.budget), window);
        let compressed = call.caches.compressor.try_compress(&conversation, settings, bounds, max_new_bytes);
        let Ok(compressed) = compressed else { return Ok(None) };
        input.compressed = compressed;
        input.saving = input.compressed.as_ref().map(|compressed| compressed.saving(&conversation));
    }
    if settings.mode == Mode::Observe {
        input.compressed = None;
    } else {
        check_size(call, input.tokens_sent())?;
    }
    Ok(Some(input))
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
