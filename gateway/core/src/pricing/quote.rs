//! The most that a request can cost on a target.

use orkas_shared::tokens::Tokens;

use super::{Features, InnerModel, InnerRole};
use crate::budget::{Amount, Unit};
use crate::catalogue::{Catalogue, Model, NanoUsd, ServiceTier};
use crate::error::{ErrorKind, GatewayError};

/// A tool or an advisor with no limit is quoted for one use, and this many more are possible.
const POSSIBLE_EXTRA_USES: u64 = 19;
/// An advisor with no output limit is quoted for this much, and the rest of its largest output is possible.
const TYPICAL_ADVICE_TOKENS: Tokens = Tokens(4096);
const ASSUMED_MAX_ADVICE_TOKENS: Tokens = Tokens(128_000);

/// A request on one target.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub catalogue: &'a Catalogue,
    /// The target, as `provider/model`.
    pub label: &'a str,
    /// The prefix under which the provider's models are listed.
    pub prefix: Option<&'a str>,
    pub model: &'a Model,
    pub features: &'a Features,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quote {
    /// The most that the input and the fees come to.
    pub base: Amount,
    /// The most that one token of an answer comes to.
    pub step: Amount,
    /// What tools and advisors may add where the request sets them no limit.
    pub possible: Amount,
    pub unpriced: Option<Unpriced>,
    /// What the provider bills and the gateway cannot, as the start of an error message.
    pub unmetered: Option<String>,
}

/// Why a budget cannot cover a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unpriced {
    /// The target has no price at this tier. A budget in tokens still covers it.
    Model(String, ServiceTier),
    /// No budget would see all that the call spends. The text says why.
    Unmetered(String),
}

impl Unpriced {
    pub fn rules_out(&self, unit: Unit) -> bool {
        unit == Unit::Usd || matches!(self, Self::Unmetered(_))
    }

    /// Returns the error for a call under `budget`, which is named as in a sentence.
    pub fn error(&self, budget: &str) -> GatewayError {
        let (target, tier) = match self {
            Self::Model(target, tier) => (target, tier),
            Self::Unmetered(cause) => {
                return ErrorKind::Unmetered.error(format!(
                    "{cause}, so {budget} cannot cover this call; to let it spend outside its budgets, use a key \
                     that has `unmetered: true`"
                ));
            }
        };
        let (word, rates) = (tier.word(), "{ input: INPUT, output: OUTPUT }");
        let (price, entry) = match tier {
            ServiceTier::Standard => ("price".to_owned(), format!("price: {rates}")),
            _ => (format!("{word} price"), format!("service_tiers: {{ {word}: {rates} }}")),
        };
        ErrorKind::Unpriced.error(format!(
            "{budget} is in usd, and {target:?} has no {price}; give the gateway a newer price file in `prices`, or \
             add the provider's rates to its configuration, in usd for a million tokens: models: {{ {target:?}: {{ {entry} }} }}"
        ))
    }
}

impl Quote {
    /// Returns a quote that covers both.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        let max = |one: Amount, other: Amount| Amount::from_fn(|unit| one[unit].max(other[unit]));
        Self {
            base: max(self.base, other.base),
            step: max(self.step, other.step),
            possible: max(self.possible, other.possible),
            unpriced: self.unpriced.or(other.unpriced),
            unmetered: self.unmetered.or(other.unmetered),
        }
    }

    /// Returns the cost of the call if it writes `output` tokens.
    pub fn cost(&self, output: Tokens) -> NanoUsd {
        NanoUsd((self.base + self.step * output.0)[Unit::Usd])
    }

    /// Adds something that costs `typical` each time that it is used, and at most `max`.
    fn add_uses(&mut self, max_uses: Option<u64>, typical: Amount, max: Amount) {
        let quoted = typical * max_uses.unwrap_or(1);
        self.base += quoted;
        self.possible += max * max_uses.unwrap_or(1 + POSSIBLE_EXTRA_USES) - quoted;
    }
}

impl<'a> Offer<'a> {
    /// Quotes a call of up to `input` tokens, served at `tier` or at the standard tier.
    pub fn quote(self, tier: ServiceTier, input: Tokens) -> Quote {
        let mut quote = Quote::default();
        let (base, step) = self.rates(self.model, self.label, tier, input, &mut quote);
        (quote.base, quote.step) = (base + fee(self.model.request_fee.unwrap_or_default()), step);
        self.check_audio(&mut quote);
        for tool in &self.features.tools {
            match self.model.tool_price(&tool.name) {
                Some(price) => {
                    quote.add_uses(tool.max_uses, fee(price) * tool.units, fee(price) * tool.units)
                }
                // The tokens of an image are in no reply's usage, so no budget would see them.
                None if self.is_billed() || tool.name == "image_generation" => {
                    let name = &tool.name;
                    quote.unmetered =
                        Some(self.lacks(&format!("the tool {name:?}"), &format!("tool_prices.{name}")));
                }
                None => {}
            }
        }
        self.features.models.iter().for_each(|inner| self.add_inner_model(inner, input, &mut quote));
        quote
    }

    /// Returns the `provider/model` of another model of the same provider, and that model.
    pub(super) fn sibling(self, name: &str) -> (String, &'a Model) {
        let label = [self.label.split('/').next().unwrap_or_default(), "/", name].concat();
        let model = self.catalogue.find_hosted(&label, self.prefix);
        (label, model)
    }

    /// Returns the most that `input` and one token of output cost on `model`.
    fn rates(
        self,
        model: &Model,
        label: &str,
        tier: ServiceTier,
        input: Tokens,
        quote: &mut Quote,
    ) -> (Amount, Amount) {
        let mut max = (NanoUsd(0), NanoUsd(0));
        for tier in
            std::iter::once(ServiceTier::Standard).chain((tier > ServiceTier::Standard).then_some(tier))
        {
            let Some(price) = model.price_at(tier) else {
                quote.unpriced.get_or_insert_with(|| Unpriced::Model(label.to_owned(), tier));
                continue;
            };
            let rates = price.max_rates(input, self.features.surcharges);
            max = (max.0.max(rates.0), max.1.max(rates.1));
        }
        (Amount::new(Tokens(1), max.0) * input.0, Amount::new(Tokens(1), max.1))
    }

    fn add_inner_model(self, inner: &InnerModel, input: Tokens, quote: &mut Quote) {
        if inner.role == InnerRole::Tool {
            return;
        }
        let (label, model) = self.sibling(&inner.name);
        // A fallback that is not sold at the request's tier runs at the standard one.
        let tier = if model.price_at(inner.tier).is_some() { inner.tier } else { ServiceTier::Standard };
        let (reading, step) = self.rates(model, &label, tier, input, quote);
        match (inner.role, inner.max_output) {
            (InnerRole::Advisor { max_uses }, limit) => {
                let max = limit.or(model.max_output).unwrap_or(ASSUMED_MAX_ADVICE_TOKENS);
                let typical = limit.unwrap_or(TYPICAL_ADVICE_TOKENS.min(max));
                quote.add_uses(max_uses, reading + step * typical.0, reading + step * max.0);
            }
            (_, Some(limit)) => quote.base += reading + step * limit.0,
            (_, None) => (quote.base, quote.step) = (quote.base + reading, quote.step + step),
        }
    }

    fn check_audio(self, quote: &mut Quote) {
        let (asked, Some(price)) = (self.features.surcharges, &self.model.price) else { return };
        if asked.audio_input && price.audio_input.is_none() && self.is_billed() {
            quote.unmetered = Some(self.lacks("audio input", "price.audio_input"));
        } else if asked.audio_output && price.audio_output.is_none() && self.is_billed() {
            quote.unmetered = Some(self.lacks("audio output", "price.audio_output"));
        }
    }

    /// A model that is free or has no price is metered in tokens alone, whatever they are of.
    fn is_billed(self) -> bool {
        self.model.price.as_ref().is_some_and(|price| !price.is_free())
    }

    fn lacks(self, what: &str, key: &str) -> String {
        format!("{what} has no price on {:?} (`{key}` under `models` gives it one)", self.label)
    }
}

fn fee(price: NanoUsd) -> Amount {
    Amount::new(Tokens::ZERO, price)
}
