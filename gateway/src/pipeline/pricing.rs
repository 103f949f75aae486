//! Finds what a call asks for beyond text, and what that can cost on its targets.

use std::sync::Arc;

use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::pricing::{Features, Offer, Quote, Tariff};
use orkas_gateway_core::protocol::conversation::Conversation;
use orkas_gateway_core::protocol::{features, messages};
use orkas_shared::tokens::Tokens;

use super::call::{Call, Candidate};
use super::{outbound, reserve};
use crate::quota::Quota;

/// The size that an image is taken to have on a target for which the call was not counted.
const TYPICAL_IMAGE_PIXELS: (u64, u64) = (1024, 1024);

/// Returns `None` for a call that has only text. Fails if it names a model that its key may not use.
pub fn features(call: &Call, conversation: &Conversation<'_>) -> Result<Option<Arc<Features>>, GatewayError> {
    // A call that only counts tokens runs nothing.
    if call.params.answers == 0 {
        return Ok(None);
    }
    let mut features = features::read(&call.document, conversation, &call.caches.counts)
        .map_err(|cause| ErrorKind::InvalidRequest.error(cause))?;
    if reserve::involves_messages(call) && messages::may_cache_for_an_hour(&call.document) {
        features.get_or_insert_default().surcharges.long_cache = true;
    }
    let mut names = features.iter().flat_map(|it| &it.models).map(|model| model.permission());
    if let Some(name) = names.find(|name| !call.caller.key.may_use(name)) {
        let message =
            format!("this key may not use the model {name:?}, which a tool or a fallback of the call runs");
        return Err(ErrorKind::ModelNotAllowed.error(message));
    }
    Ok(features.map(Arc::new))
}

/// Returns a quote that covers `input` tokens on every target of the call.
pub fn quote(quota: &Quota, call: &Call, features: Option<&Features>, input: Tokens) -> Quote {
    let features = features.unwrap_or(Features::NONE);
    let image_tokens = |candidate: &Candidate| match features.images {
        0 => Tokens::ZERO,
        images => candidate.model.counting.openai_images().count(Some(TYPICAL_IMAGE_PIXELS), "") * images,
    };
    let quote = |candidate: &Candidate| {
        let Candidate { target, label, model } = candidate;
        let offer = Offer {
            catalogue: &call.config.catalogue,
            label,
            prefix: target.provider.catalogue_prefix,
            model,
            features,
        };
        let seen =
            Some(quota.account_tiers.of(&target.provider.name)).filter(|it| model.price_at(*it).is_some());
        let tier = outbound::assumed_tier(call, candidate).max(seen.unwrap_or_default());
        let mut quote =
            offer.quote(tier, input + (image_tokens(candidate) - image_tokens(&call.candidates[0])));
        // Translation carries no hosted tool and no audio, so such a target is skipped.
        quote.unmetered.take_if(|_| !matches!(outbound::translation(call, candidate), Ok(None)));
        quote
    };
    call.candidates.iter().map(quote).reduce(Quote::max).unwrap_or_default()
}

/// Returns `None` if token counts alone give the call's cost on `candidate`.
pub fn tariff(call: &Call, candidate: &Candidate, features: Option<&Arc<Features>>) -> Option<Box<Tariff>> {
    let prefix = candidate.target.provider.catalogue_prefix;
    Tariff::is_needed(&candidate.model, features)
        .then(|| Tariff::new(call.config.catalogue.clone(), prefix, features.cloned()).into())
}
