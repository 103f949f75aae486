//! Reserves the most that a call could use on any of its route's targets.

use std::sync::Arc;

use orkas_gateway_core::budget::{Amount, Team};
use orkas_gateway_core::catalogue::{Counting, Model, NanoUsd};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::pricing::{Features, Unpriced};
use orkas_gateway_core::protocol::unforeseen::UnforeseenInput;
use orkas_gateway_core::provider::Api;
use orkas_shared::tokens::Tokens;

use super::billing::Bill;
use super::call::Candidate;
use super::compress::Input;
use super::{ActiveCall, Call, outbound, pricing};
use crate::calibration::Calibration;
use crate::forecast::Forecast;
use crate::quota::{Claim, Output, Quota, Task};
use crate::telemetry::CallKind;

/// Taken for a model whose largest output is unknown, so that one call never holds all of a large budget.
pub const ASSUMED_MAX_OUTPUT: Tokens = Tokens(128_000);

pub async fn reserve(
    quota: &Arc<Quota>,
    calibration: &Arc<Calibration>,
    call: &Call,
    input: &Input,
    active: &mut ActiveCall,
) -> Result<(), GatewayError> {
    active.record.compression = Some(input.record());
    let counted_input = input.tokens_sent() + call.stored_input;
    let (caller, unforeseen) = (call.document.scope(), unforeseen_input(call, input));
    let (is_estimate, mut likely, mut added) = (involves_messages(call), counted_input, Forecast::default());
    for Candidate { label, model, .. } in &call.candidates {
        // Counts of the Messages API are estimates, so this caller's earlier calls correct them. They never
        // lower one, or a caller could teach the gateway to reserve too little. A held history's size is the
        // provider's own count.
        if is_estimate {
            likely = likely.max(calibration.correct(caller, label, input.tokens_sent()) + call.stored_input);
        }
        if !unforeseen.is_empty() {
            let own = calibration.unforeseen.forecast(caller.with(label), unforeseen, model.window);
            added =
                Forecast { known: added.known.max(own.known), possible: added.possible.max(own.possible) };
        }
    }
    let claim_of = |tokens| claim(quota, call, input.features.as_deref(), tokens);
    let mut claim = claim_of(likely + added.known)?;
    if added.possible > Tokens::ZERO {
        // A longer input can also have higher rates.
        let longer = claim_of(likely + added.known + added.possible)?;
        (claim.possible, claim.step) = (longer.base + longer.possible - claim.base, longer.step);
    }
    let calibration =
        (is_estimate || !unforeseen.is_empty()).then(|| (calibration.clone(), caller, unforeseen));
    let bill = active.bill.insert(Bill::new(quota.reserve(claim).await?, counted_input));
    bill.calibration = calibration;
    bill.announces_extra_input = unforeseen.tools != 0
        && call.params.stream
        && call.protocol.announces_hosted_calls()
        && unforeseen == UnforeseenInput::in_tools(call.document.get("tools"));
    Ok(())
}

/// Returns nothing for a call that no budget can cover.
fn unforeseen_input(call: &Call, input: &Input) -> UnforeseenInput {
    let key = &call.caller.key;
    if call.params.answers == 0 || (key.budget.is_empty() && key.team.is_none() && call.task.is_none()) {
        return UnforeseenInput::default();
    }
    let mut found = input.unforeseen;
    found += call.caches.counts.unforeseen_in_fields(&call.document);
    call.candidates
        .iter()
        .for_each(|it| found += UnforeseenInput::of_model(it.target.model(&call.params.model)));
    // The size of a history that the gateway has seen is already in the input.
    found.has_history &= call.stored_input == Tokens::ZERO;
    found
}

/// Whether the call is written in the Messages API, or may be translated into it.
pub fn involves_messages(call: &Call) -> bool {
    let is_translated = |candidate| matches!(outbound::translation(call, candidate), Ok(Some(_)));
    call.protocol.api() == Api::Anthropic || call.candidates.iter().any(is_translated)
}

pub fn claim(
    quota: &Quota,
    call: &Call,
    features: Option<&Features>,
    input: Tokens,
) -> Result<Claim, GatewayError> {
    let Call { config, candidates, params, .. } = call;
    let models = || candidates.iter().map(|candidate| &candidate.model);
    let largest =
        |unknown| models().map(|model| model.max_output.unwrap_or(unknown)).max().unwrap_or(unknown);
    let max = match params.output_limit {
        Some(limit) => limit.min(largest(limit)),
        None => largest(ASSUMED_MAX_OUTPUT).min(call.output_budget.unwrap_or(Tokens::MAX)),
    };
    let is_requested = params.output_limit.is_some();
    // A summary that is cut short misleads, and so does a shadow's answer in a comparison.
    let output = if is_requested && call.kind != CallKind::Client {
        Output::Exactly(max)
    } else {
        Output::Between { min: params.min_output, max, is_requested }
    };

    // The call was counted for its first target alone.
    let first = candidates[0].model.counting;
    let counts_alike = |model: &Model| Counting { images: first.images, ..model.counting } == first;
    let is_exact = first.exact && !involves_messages(call) && models().all(counts_alike);
    let estimated = if is_exact { Tokens::ZERO } else { input - call.stored_input };
    let max_input = input + Tokens(config.budgets.estimate_margin.of(estimated.0));
    let quote = pricing::quote(quota, call, features, max_input);
    let unmetered = quote.unmetered.filter(|_| !call.caller.key.unmetered);

    Ok(Claim {
        caller: call.caller.clone(),
        team: team(config, &call.caller.key)?,
        task: call.task.clone(),
        input,
        output,
        base: quote.base,
        step: quote.step * params.answers,
        unpriced: unmetered.map(Unpriced::Unmetered).or(quote.unpriced),
        possible: quote.possible,
        settings: config.budgets.clone(),
        is_retry: false,
    })
}

/// The claim of a call that counts as a request, and uses no tokens.
pub fn request_only(config: &Config, caller: &Caller, task: Option<Task>) -> Result<Claim, GatewayError> {
    Ok(Claim {
        caller: caller.clone(),
        team: team(config, &caller.key)?,
        task,
        input: Tokens::ZERO,
        output: Output::Exactly(Tokens::ZERO),
        // The least there is, so that a budget with nothing left stops these calls too.
        base: Amount::new(Tokens(1), NanoUsd(1)),
        step: Amount::new(Tokens::ZERO, NanoUsd(0)),
        possible: Amount::default(),
        unpriced: None,
        settings: config.budgets.clone(),
        is_retry: false,
    })
}

/// The claim of a call whose use the gateway cannot count.
pub fn unmetered(
    config: &Config,
    caller: &Caller,
    task: Option<Task>,
    path: &str,
) -> Result<Claim, GatewayError> {
    let unpriced = (!caller.key.unmetered).then(|| Unpriced::Unmetered(format!("{path} is not metered")));
    Ok(Claim { unpriced, ..request_only(config, caller, task)? })
}

/// A key that was made at run time can outlive its team, and must not thereby escape the team's budget.
pub fn team(config: &Config, key: &Key) -> Result<Option<Arc<Team>>, GatewayError> {
    let team = key.team.as_ref().map(|team| config.teams.find(team).cloned()).transpose();
    team.map_err(|cause| ErrorKind::UnknownKey.error(format!("key {:?} {cause}", key.name)))
}
