//! The sums of replayed calls.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use jiff::SignedDuration;
use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::context::savings;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;
use serde::Serialize;

use super::ReplayedCall;
use super::bill::{self, Costs};

const CACHE_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const LONG_CACHE_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Default, Serialize)]
pub struct ReplayTotals {
    pub conversations: usize,
    pub requests: usize,
    pub tokens_in: Tokens,
    pub tokens_sent: Tokens,
    /// The costs are in uncached input tokens, with a cache that never expires.
    pub cost_in: f64,
    pub cost_sent: f64,
    /// The bills cover the requests whose model has a price.
    pub bill_in: Costs,
    pub bill_sent: Costs,
    /// Requests in which compression changed what an earlier one had sent.
    pub cache_breaks: usize,
    /// Requests that would still be over the hard cap or the model's window.
    pub over_limit_requests: usize,
    /// Requests with no logged usage, which are billed by the gateway's count.
    pub estimated_requests: usize,
    /// Requests whose logged output was too low, and was counted from the answer.
    pub estimated_outputs: usize,
    /// Calls that another log had already given, and that are in no other sum.
    pub repeated_requests: usize,
    /// How many requests each model with no price had.
    pub unpriced: BTreeMap<String, usize>,
    /// Where the settings came from.
    pub settings: BTreeSet<String>,
}

impl ReplayTotals {
    pub fn add(&mut self, request: &ReplayedCall<'_>) {
        let (original, sent) = (request.size, request.sent());
        self.requests += 1;
        self.tokens_in += original.tokens;
        self.tokens_sent += sent.tokens;
        self.cost_in += savings::cost(original.tokens, original.repeated);
        self.cost_sent += savings::cost(sent.tokens, sent.repeated);
        self.cache_breaks += usize::from(request.breaks_cache);
        self.over_limit_requests += usize::from(sent.tokens > request.applied.bounds.limit);
        self.settings.insert(request.applied.source.clone());
        self.add_bill(request);
    }

    pub fn priced_requests(&self) -> usize {
        self.requests - self.unpriced.values().sum::<usize>()
    }

    fn add_bill(&mut self, request: &ReplayedCall<'_>) {
        let ReplayedCall { call, previous, size, .. } = *request;
        let tier = call.service_tier.as_deref().and_then(ServiceTier::named).unwrap_or_default();
        let Some(price) = request.applied.model.price_at(tier) else {
            let mut name = call.model.clone().unwrap_or_else(|| "(no model named)".to_owned());
            if tier != ServiceTier::Standard {
                name += &format!(" ({})", tier.word());
            }
            *self.unpriced.entry(name).or_default() += 1;
            return;
        };
        let last_usage = previous.and_then(|previous| previous.usage);
        let is_kept_long =
            [call.usage, last_usage].iter().flatten().any(|it| it.cache_write_hour > Tokens::ZERO);
        let lifetime = if is_kept_long { LONG_CACHE_LIFETIME } else { CACHE_LIFETIME };
        let pause = call.time.zip(previous.and_then(|previous| previous.time));
        let has_expired = pause.is_some_and(|(now, before)| now.duration_since(before) > lifetime);

        let usage = match call.usage {
            Some(logged) => {
                let is_too_low = call.is_partial && request.answer > logged.output;
                self.estimated_outputs += usize::from(is_too_low);
                let output = if is_too_low { request.answer } else { logged.output };
                Usage { output, cached: logged.cached.min(logged.input), ..logged }
            }
            None => {
                self.estimated_requests += 1;
                let cached = if has_expired { Tokens::ZERO } else { size.repeated };
                let cache_write = size.tokens - cached;
                Usage { cached, cache_write, output: request.answer, ..Usage::of_input(size.tokens) }
            }
        };
        let new = match last_usage {
            _ if size.repeated == Tokens::ZERO => usage.input,
            Some(last) if call.usage.is_some() && last.input < usage.input => usage.input - last.input,
            _ => size.tokens - size.repeated,
        };
        let compressed = bill::compressed_usage(usage, size, request.sent(), request.original.frame());
        self.bill_in += Costs::of(usage, price, new, has_expired);
        self.bill_sent += Costs::of(compressed, price, new, has_expired);
    }
}

impl AddAssign<&Self> for ReplayTotals {
    fn add_assign(&mut self, other: &Self) {
        self.conversations += other.conversations;
        self.requests += other.requests;
        self.tokens_in += other.tokens_in;
        self.tokens_sent += other.tokens_sent;
        self.cost_in += other.cost_in;
        self.cost_sent += other.cost_sent;
        self.bill_in += other.bill_in;
        self.bill_sent += other.bill_sent;
        self.cache_breaks += other.cache_breaks;
        self.over_limit_requests += other.over_limit_requests;
        self.estimated_requests += other.estimated_requests;
        self.estimated_outputs += other.estimated_outputs;
        self.repeated_requests += other.repeated_requests;
        for (model, requests) in &other.unpriced {
            *self.unpriced.entry(model.clone()).or_default() += requests;
        }
        self.settings.extend(other.settings.iter().cloned());
    }
}
