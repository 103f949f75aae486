//! The report on every rollout, as JSON or as tables.

use jiff::Timestamp;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::key::Moment;
use orkas_gateway_core::provider::TargetRole;
use orkas_gateway_core::route::Route;
use orkas_gateway_core::route::{Canary, Shadow};
use serde_json::{Map, Value, json};

use super::RolloutStore;
use super::active::AGREEMENTS;
use super::progress::{Phase, Progress};
use super::stats::{Latencies, SideStats};
use crate::print::{self, Sheet};
use crate::state::StateError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
}

/// Reports on the route named `only`, or on all routes.
pub async fn render(
    store: &RolloutStore,
    config: &Config,
    only: Option<&str>,
    format: ReportFormat,
) -> Result<String, StateError> {
    let (now, mut rollouts) = (Timestamp::now(), Vec::new());
    let read = async |id| Ok::<_, StateError>(store.read(id).await?.unwrap_or_else(|| Progress::begin(now)));
    for route in config.routes.iter().filter(|route| only.is_none_or(|only| only == route.name)) {
        if let Some(shadow) = &route.shadow {
            rollouts.push(of_shadow(route, shadow, &read(shadow.id).await?));
        }
        if let Some(canary) = &route.canary {
            rollouts.push(of_canary(route, canary, &read(canary.id).await?, now));
        }
    }
    Ok(match format {
        ReportFormat::Json => print::json(&json!({ "rollouts": rollouts })),
        ReportFormat::Table if rollouts.is_empty() => {
            "No route in the configuration has a shadow or a canary.\n".into()
        }
        ReportFormat::Table => rollouts.iter().map(table).collect::<Vec<_>>().join("\n"),
    })
}

fn of_shadow(route: &Route, shadow: &Shadow, progress: &Progress) -> Value {
    let calls = &progress.calls;
    let count = |name: &str| (name.to_owned(), calls.tool_calls.get(name).copied().unwrap_or(0).into());
    json!({
        "route": route.name, "kind": "shadow", "state": "mirroring", "share": shadow.share,
        "since": since(progress),
        "baseline": side(route, &calls.baseline), "candidate": side(&shadow.candidate, &calls.candidate),
        "tool_calls": Map::from_iter(AGREEMENTS.map(count)), "skipped": calls.skipped,
    })
}

fn of_canary(route: &Route, canary: &Canary, progress: &Progress, now: Timestamp) -> Value {
    let is_ramping = matches!(progress.phase, Phase::Ramping(_));
    let waits_for = progress.waits_for(&canary.settings, now).filter(|_| is_ramping);
    json!({
        "route": route.name, "kind": "canary", "state": progress.phase.name(),
        "share": progress.share(&canary.settings), "since": since(progress),
        "waits_for": waits_for, "reason": progress.phase.reason(),
        "baseline": side(route, &progress.calls.baseline),
        "candidate": side(&canary.candidate, &progress.calls.candidate),
    })
}

fn since(progress: &Progress) -> Option<String> {
    Timestamp::from_millisecond(progress.since_ms).ok().map(|since| Moment(since).to_string())
}

fn side(route: &Route, stats: &SideStats) -> Value {
    let own = route.targets.iter().filter(|target| target.role != TargetRole::Standby);
    let mut targets: Vec<_> = own.map(|target| target.label("*")).collect();
    targets.dedup();
    let ms = |times: &Latencies, percent| {
        times.percentile(percent).map(|it| (it.as_secs_f64() * 1e3).round() as u64)
    };
    json!({
        "targets": targets, "calls": stats.calls, "errors": stats.errors, "measured": stats.duration.count(),
        "first_byte_p50_ms": ms(&stats.first_byte, 50), "first_byte_p95_ms": ms(&stats.first_byte, 95),
        "duration_p50_ms": ms(&stats.duration, 50), "duration_p95_ms": ms(&stats.duration, 95),
        "input_tokens": stats.input_tokens, "cached_tokens": stats.cached_tokens,
        "output_tokens": stats.output_tokens,
        "cost_usd": (stats.unpriced == 0).then_some(NanoUsd(stats.nano_usd)),
    })
}

fn table(rollout: &Value) -> String {
    let [route, kind, state, since] = ["route", "kind", "state", "since"].map(|name| cell(&rollout[name]));
    let percent = (rollout["share"].as_f64().unwrap_or_default() * 1e6).round() / 1e4;
    let mut text = format!("{kind} of {route}: {} at {percent}% since {since}\n", state.replace('_', " "));
    let mut rows = vec![vec![String::new(), "baseline".to_owned(), "candidate".to_owned()]];
    for (name, value) in rollout["baseline"].as_object().into_iter().flatten() {
        rows.push(vec![name.replace('_', " "), cell(value), cell(&rollout["candidate"][name])]);
    }
    text += &Sheet { rows, first_number: 1 }.table();
    for name in ["tool_calls", "skipped", "waits_for", "reason"] {
        let note = cell(&rollout[name]);
        if !rollout[name].is_null() && !note.is_empty() {
            text += &format!("{}: {note}\n", name.replace('_', " "));
        }
    }
    text
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        Value::Object(counts) => {
            let count = |(name, count): (&String, &Value)| format!("{count} {}", name.replace('_', " "));
            counts.iter().map(count).collect::<Vec<_>>().join(", ")
        }
        // JSON would write a small cost with an exponent.
        _ => value.as_f64().map(|number| number.to_string()).unwrap_or_default(),
    }
}
