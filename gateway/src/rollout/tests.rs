use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use orkas_gateway_core::budget::Share;
use orkas_gateway_core::route::CanarySettings;
use orkas_shared::config::Source;

use super::judge::{Health, judge};
use super::progress::{Phase, Progress};
use super::stats::{CallMeasurement, RolloutStats, Side, SideStats};
use super::trial::CallResult;
use super::*;
use crate::state::testing::Stores;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn took(millis: f64) -> CallMeasurement {
    let duration = Duration::from_secs_f64(millis / 1000.0);
    CallMeasurement { first_byte: duration, duration, ..CallMeasurement::default() }
}

/// Each item is so many calls that took so many milliseconds.
fn side(errors: u64, served: &[(u64, u32)]) -> SideStats {
    let mut stats = SideStats::default();
    (0..errors).for_each(|_| stats.count(true));
    for millis in served.iter().flat_map(|&(calls, millis)| (0..calls).map(move |_| millis)) {
        stats.count(false);
        stats.measure(&took(millis.into()));
    }
    stats
}

fn calls(baseline: SideStats, candidate: SideStats) -> RolloutStats {
    RolloutStats { baseline, candidate, ..RolloutStats::default() }
}

fn healthy() -> RolloutStats {
    calls(side(0, &[(100, 1000)]), side(0, &[(100, 1000)]))
}

#[test]
fn a_worse_candidate_is_told_apart_from_chance() {
    let usual = || side(0, &[(1000, 1024)]);
    for (baseline, candidate, expected) in [
        (usual(), side(2, &[(98, 1024)]), "Healthy"),
        (usual(), side(1, &[]), "Inconclusive"),
        (usual(), side(5, &[(95, 1024)]), "Inconclusive"),
        (usual(), side(5, &[]), "Worse(\"5 of 5 calls failed, against 0 of 1000"),
        (usual(), side(15, &[(85, 1024)]), "Worse(\"15 of 100"),
        (SideStats::default(), side(5, &[]), "Worse"),
        // An outage that both sides share is not the candidate's doing.
        (side(500, &[(500, 1024)]), side(50, &[(50, 1024)]), "Healthy"),
        (usual(), side(0, &[(100, 1450)]), "Healthy"),
        (usual(), side(0, &[(100, 2048)]), "Worse(\"p50 time to first byte is 2048 ms, against 1024 ms"),
        (usual(), side(0, &[(80, 1024), (20, 9000)]), "Worse(\"p95"),
        (side(0, &[(1000, 2)]), side(0, &[(100, 40)]), "Healthy"),
    ] {
        let health = format!("{:?}", judge(&calls(baseline, candidate), &CanarySettings::default()));
        assert!(health.starts_with(expected), "{health} is not {expected}");
    }
    assert_eq!(judge(&RolloutStats::default(), &CanarySettings::default()), Health::Healthy);
}

/// Of 200 rollouts, how many are rolled back, and how many calls the candidate served in each on average.
/// The route takes 10 calls a second, fails 1% of them, and its p95 is 3.7 times its median.
fn simulate(error_rate: f64, slowdown: f64) -> (usize, u64) {
    let (settings, mut rolled_back, mut exposed) = (CanarySettings::default(), 0, 0);
    for seed in 0..200 {
        let (mut random, mut progress) = (Rng::with_seed(seed), Progress::begin(at(0)));
        let mut now = 0;
        while matches!(progress.phase, Phase::Ramping(_)) {
            let share = f64::from(progress.share(&settings));
            for _ in 0..10 {
                let (side, error_rate, median) = match random.f64() < share {
                    true => (Side::Candidate, error_rate, 2000.0 * slowdown),
                    false => (Side::Baseline, 0.01, 2000.0),
                };
                exposed += u64::from(side == Side::Candidate);
                let normal =
                    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
                let (stats, is_error) = (progress.calls.side(side), random.f64() < error_rate);
                stats.count(is_error);
                if !is_error {
                    stats.measure(&took(median * (0.8 * normal).exp()));
                }
            }
            now += 1;
            progress.review(&settings, at(now));
        }
        rolled_back += usize::from(progress.phase != Phase::Promoted);
    }
    (rolled_back, exposed / 200)
}

#[test]
#[ignore = "takes minutes unoptimised, and prints the figures in docs/performance.md"]
fn simulated_rollouts() {
    for (error_rate, slowdown, is_worse) in
        [(0.01, 1.0, false), (1.0, 1.0, true), (0.1, 1.0, true), (0.05, 1.0, true), (0.01, 2.0, true)]
    {
        let (rolled_back, exposed) = simulate(error_rate, slowdown);
        println!(
            "errors {error_rate}, latency x{slowdown}: {rolled_back} of 200 rolled back, {exposed} calls"
        );
        assert!(if is_worse { rolled_back >= 198 } else { rolled_back <= 2 });
    }
}

#[test]
fn a_stage_needs_its_time_its_calls_and_a_clear_result() {
    let (settings, mut progress) = (CanarySettings::default(), Progress::begin(at(0)));
    let waits = |progress: &mut Progress, seconds| {
        progress.review(&settings, at(seconds));
        assert_eq!(progress.share(&settings), Share::percent(5));
        progress.waits_for(&settings, at(seconds)).unwrap()
    };
    assert_eq!(waits(&mut progress, 9999), "100 more calls to the candidate");
    progress.add(&calls(side(0, &[(60, 900)]), side(4, &[(96, 900)])));
    assert_eq!(waits(&mut progress, 9999), "40 more calls to the baseline");
    progress.add(&calls(side(0, &[(40, 900)]), SideStats::default()));
    assert!(waits(&mut progress, 9999).starts_with("a clearer result: 4 of 100"));
    progress.add(&calls(SideStats::default(), side(0, &[(200, 900)])));
    assert!(waits(&mut progress, -50).starts_with("10m"));
}

#[test]
fn a_healthy_canary_passes_every_stage_and_is_still_judged_at_the_last() {
    let (settings, mut progress) = (CanarySettings::default(), Progress::begin(at(0)));
    for (stage, percent) in (1..).zip([20, 50, 100]) {
        progress.add(&healthy());
        progress.review(&settings, at(600 * stage));
        assert_eq!(progress.phase, Phase::Ramping(Share::percent(percent)));
    }
    let mut slowed = progress.clone();
    slowed.add(&calls(SideStats::default(), side(0, &[(50, 4000)])));
    slowed.review(&settings, at(1801));
    assert_eq!((slowed.phase.name(), slowed.share(&settings)), ("rolled_back", Share::NONE));

    progress.add(&calls(SideStats::default(), healthy().candidate));
    progress.review(&settings, at(2400));
    progress.add(&calls(SideStats::default(), side(100, &[])));
    progress.review(&settings, at(2401));
    assert_eq!((progress.share(&settings), progress.phase), (Share::ALL, Phase::Promoted));
}

#[test]
fn edited_stages_never_skip_ahead_and_a_last_stage_below_all_is_kept() {
    let settings = CanarySettings { stages: [10, 30].map(Share::percent).into(), ..Default::default() };
    let mut progress = Progress { phase: Phase::Ramping(Share::percent(20)), ..Progress::begin(at(0)) };
    assert_eq!(progress.share(&settings), Share::percent(10));
    for stage in 1..4 {
        progress.add(&healthy());
        progress.review(&settings, at(600 * stage));
        assert_eq!(progress.phase, Phase::Ramping(Share::percent(30)));
    }
}

#[test]
fn a_task_that_a_share_takes_stays_in_every_larger_one() {
    let id = RolloutId::of("canary", "smart", &["p/m".to_owned()], None);
    let taken = |percent| (0..20_000).filter(move |task| id.includes(*task, Share::percent(percent)));
    assert!(taken(5).all(|task| id.includes(task, Share::percent(20))));
    assert!((900..1100).contains(&taken(5).count()));
    assert_eq!((taken(0).count(), taken(100).count()), (0, 20_000));
}

#[test]
fn a_rollouts_stored_name_never_changes() {
    let id = RolloutId::of(
        "canary",
        "smart",
        &["p/m".to_owned()],
        Some(&orkas_gateway_core::context::ContextSettings::default()),
    );
    assert_eq!(u64::from_le_bytes(id.bytes()), 6_366_368_145_209_518_692);
}

#[test]
fn replicas_that_sync_at_once_count_each_call_once() {
    let stores = Stores::start();
    for state in &stores.states {
        let (store, id) =
            (RolloutStore::open(&state.store).unwrap(), RolloutId::of("canary", "r", &[], None));
        let (settings, replicas) =
            (CanarySettings::default(), [(); 3].map(|()| ActiveRollout::new("r", RolloutMetrics::default())));
        let serve = async |replica: &ActiveRollout| {
            for _ in 0..10 {
                replica.count(Side::Candidate, &CallResult::Served(took(10.0)));
                replica.sync(&store, id, Some(&settings)).await;
            }
        };
        let stored = state.background.block_on(async {
            tokio::join!(serve(&replicas[0]), serve(&replicas[1]), serve(&replicas[2]));
            for replica in &replicas {
                replica.sync(&store, id, Some(&settings)).await;
            }
            store.read(id).await.unwrap().unwrap()
        });
        assert_eq!((stored.calls.candidate.calls, stored.calls.candidate.duration.count()), (30, 30));
    }
}

#[test]
fn an_error_in_a_rollout_is_named() {
    for (section, expected) in [
        ("canary: {}", "needs `targets`, `context` or both"),
        ("canary: {targets: [q]}", "routes[0].canary.targets[0]"),
        ("canary: {targets: []}", "has no target"),
        ("canary: {targets: [p/b], stages: [5, 20]}", "80% is written 0.8"),
        ("canary: {targets: [p/b], stages: [5%]}", "a number, with no unit or % sign"),
        ("canary: {targets: [p/b], min_calls: 0}", "a whole number from 1"),
        ("canary: {targets: [p/b], stages: [1]}", "both sides serve calls"),
        ("canary: {targets: [p/b], stages: []}", "both sides serve calls"),
        ("canary: {targets: [p/b], stages: [0.5, 0.2]}", "larger than the one before"),
        ("canary: {targets: [p/b], max_latency_ratio: 0.5}", "is written 1.5"),
        ("canary: {context: {budget: 0}}", "routes[0].canary.context"),
        ("shadow: {targets: [p/b], share: 0.1}", "budget"),
        ("shadow: {targets: [p/b], share: 0.1, budget: []}", "a budget of its own"),
    ] {
        let text =
            format!("providers: {{p: {{preset: vllm}}}}\nroutes: [{{model: m, targets: [p], {section}}}]");
        let source = Source::parse("g.yaml", &text).unwrap();
        let error = crate::loader::from_source(&source, None, &mut Default::default()).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
