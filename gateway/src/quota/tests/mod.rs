//! Drives both stores on a clock that only the test moves, and with no background work.

mod conformance;
mod durability;
mod leases;
mod restore;
mod simulation;

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use orkas_gateway_core::budget::{Amount, Period, Team};
use orkas_gateway_core::catalogue::{Model, NanoUsd, ServiceTier};
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use tempfile::TempDir;

use super::clock::{Clock, Now};
use super::*;
use crate::state::Backup;
use crate::state::testing::Stores;

const SPENT: Result<(), ErrorKind> = Err(ErrorKind::BudgetSpent);
const LIMITED: Result<(), ErrorKind> = Err(ErrorKind::RateLimited);
const INPUT: u64 = 10;
/// What each token costs, in or out: a dollar for a million.
const NANOS_PER_TOKEN: u64 = 1000;

struct World {
    state: State,
    now: Arc<Mutex<Now>>,
    backups: TempDir,
}

/// Every key in Redis, with its dump.
type RedisDump = Vec<(Vec<u8>, Vec<u8>)>;

/// Dropping one is a crash.
struct Replica {
    quota: Arc<Quota>,
    state: State,
}

fn on_both_stores(check: impl Fn(&World)) {
    let stores = Stores::start();
    for (name, state) in ["the data folder", "Redis"].iter().zip(&stores.states) {
        println!("on {name}");
        check(&World::on(state));
    }
}

fn on_redis(check: impl Fn(&World)) {
    on_both_stores(|world| {
        if world.is_shared() {
            check(world);
        }
    });
}

impl World {
    fn on(state: &State) -> Self {
        let now = Now { monotonic: Duration::ZERO, wall: "2028-01-30T22:30:00Z".parse().unwrap() };
        Self { state: state.clone(), now: Arc::new(Mutex::new(now)), backups: TempDir::new().unwrap() }
    }

    fn is_shared(&self) -> bool {
        matches!(self.state.store, state::Store::Redis(_))
    }

    fn replica(&self) -> Replica {
        self.replica_on(Backup::default())
    }

    fn new_backup(&self) -> Backup {
        Backup::open(self.backups.path(), "orkas").unwrap()
    }

    fn replica_on(&self, backup: Backup) -> Replica {
        let state = State { backup, ..self.state.clone() };
        Replica { quota: Quota::with_clock(&state, Clock::Manual(self.now.clone())).unwrap(), state }
    }

    fn ask_redis<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> T {
        let state::Store::Redis(redis) = &self.state.store else { unreachable!() };
        self.state.background.block_on(redis.command(command)).unwrap()
    }

    fn dump_redis(&self) -> RedisDump {
        let names: Vec<Vec<u8>> = self.ask_redis(redis::cmd("KEYS").arg("*"));
        names.into_iter().map(|name| (name.clone(), self.ask_redis(redis::cmd("DUMP").arg(name)))).collect()
    }

    /// Makes Redis hold `dump` and nothing else, as after a restart from an older file.
    fn reset_redis(&self, dump: &RedisDump) {
        self.ask_redis::<()>(&redis::cmd("FLUSHALL"));
        for (name, value) in dump {
            self.ask_redis::<()>(redis::cmd("RESTORE").arg(name).arg(0).arg(value));
        }
    }

    fn pass(&self, seconds: u64) {
        self.now.lock().monotonic += Duration::from_secs(seconds);
        self.step_clock(seconds.cast_signed());
    }

    fn step_clock(&self, seconds: i64) {
        self.now.lock().wall += SignedDuration::from_secs(seconds);
    }

    fn set_clock(&self, time: &str) {
        self.now.lock().wall = time.parse::<Timestamp>().unwrap();
    }

    /// Lets time pass while these replicas do their background work.
    fn run_for<'a>(&self, seconds: u64, replicas: impl IntoIterator<Item = &'a Replica> + Clone) {
        for _ in 0..seconds / 2 {
            self.pass(2);
            replicas.clone().into_iter().for_each(Replica::flush);
        }
    }
}

impl Replica {
    fn reserve(&self, claim: Claim) -> Result<Reservation, GatewayError> {
        let price = from_value(json!({ "input": 1, "output": 1 })).unwrap();
        let mut hold = self.state.background.block_on(self.quota.reserve(claim))?;
        hold.set_target("p/m", &Model { price: Some(price), ..Model::default() }, ServiceTier::Standard);
        Ok(hold)
    }

    fn refusal(&self, claim: Claim) -> GatewayError {
        self.reserve(claim).err().expect("the call is refused")
    }

    /// Makes a call that uses all that it may.
    fn spend(&self, claim: Claim) -> Result<(), ErrorKind> {
        let tokens = claim.expected().0;
        end(self.reserve(claim).map_err(|error| error.kind)?, tokens);
        self.flush();
        Ok(())
    }

    fn flush(&self) {
        match &self.quota.store {
            QuotaStore::Local(local) => local.save().unwrap(),
            QuotaStore::Fleet(fleet) => self.state.background.block_on(async {
                fleet.sync().await.unwrap();
                fleet.back_up().await;
            }),
        }
    }

    fn totals(&self) -> Totals {
        self.report(Filter::default(), &[])[0].totals
    }

    /// Asserts that the tightest budget over `claim` has room for exactly `tokens`, and spends them.
    #[track_caller]
    fn assert_left(&self, tokens: u64, claim: impl Fn(u64) -> Claim) {
        assert_eq!([self.spend(claim(tokens + 1)), self.spend(claim(tokens))], [SPENT, Ok(())]);
    }

    fn report(&self, filter: Filter, group_by: &[Dimension]) -> Vec<Row> {
        self.state.background.block_on(self.quota.report(filter, group_by)).unwrap()
    }
}

fn end(mut hold: Reservation, tokens: u64) {
    hold.usage =
        Usage { output: Tokens(tokens.saturating_sub(INPUT)), ..Usage::of_input(Tokens(tokens.min(INPUT))) };
}

/// `terms` may have `limits` and `budget`.
fn key(name: &str, terms: Value) -> Arc<Key> {
    let (limits, budget) = (terms.get("limits").cloned().unwrap_or(json!({})), terms["budget"].clone());
    let (limits, budget) = (from_value(limits).unwrap(), from_value(budget).unwrap());
    Arc::new(Key { name: name.to_owned(), limits, budget, ..Key::default() })
}

fn team(name: &str, budget: Value) -> Option<Arc<Team>> {
    Some(Arc::new(from_value(json!({ "name": name, "budget": budget })).unwrap()))
}

fn task(id: &str, budget: Value) -> Option<Task> {
    Some(Task { id: id.to_owned(), budget: from_value(budget).unwrap() })
}

/// A call that can use `tokens` at most.
fn call(key: &Arc<Key>, tokens: u64) -> Claim {
    let each = Amount::new(Tokens(1), NanoUsd(NANOS_PER_TOKEN));
    Claim {
        caller: Caller { key: key.clone(), guest: 0 },
        team: None,
        task: None,
        input: Tokens(INPUT),
        output: Output::Exactly(Tokens(tokens - INPUT)),
        base: each * INPUT,
        step: each,
        possible: Amount::default(),
        unpriced: None,
        settings: Arc::default(),
        is_retry: false,
    }
}

/// A call that sets no output limit.
fn open_call(key: &Arc<Key>) -> Claim {
    Claim {
        output: Output::Between { min: Tokens(16), max: Tokens(8000), is_requested: false },
        ..call(key, INPUT)
    }
}
