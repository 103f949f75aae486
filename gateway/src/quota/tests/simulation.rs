//! Seeded runs against a provider that also bills abandoned work, with kills, clock steps and losses of Redis.
//! `ORKAS_SEEDS=500` runs more seeds, and a failure prints its seed.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::*;

const STEPS: usize = 300;
const KEY_TOKENS: u64 = 40_000;
const HOURLY_TOKENS: u64 = 4000;
const TEAM_TOKENS: u64 = 45_000;
const TASK_TOKENS: u64 = 6000;
/// So many ticks are enough for a killed replica's leases to become charges.
const TICKS_TO_EXPIRE: usize = 15;

struct Attempt {
    reservation: Reservation,
    claim: Claim,
    /// The most that the provider may bill for it.
    max_tokens: u64,
}

struct Node {
    replica: Replica,
    running: Vec<Attempt>,
}

struct Run<'a> {
    world: &'a World,
    random: Rng,
    nodes: Vec<Node>,
    /// One key has a budget in total, and the other by the hour. They are one team.
    keys: [Arc<Key>; 2],
    team: Option<Arc<Team>>,
    hours: HashSet<i64>,
    /// What the provider has billed, by key and task.
    billed: HashMap<(String, Option<String>), u64>,
    /// What Redis comes back with. It is `None` in a run in which Redis loses nothing.
    dump: Option<RedisDump>,
    ticks_since_kill: usize,
}

#[test]
fn the_provider_never_bills_more_than_a_budget() {
    let seeds = std::env::var("ORKAS_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    on_both_stores(|world| {
        for seed in 0..seeds {
            println!("seed {seed}");
            let world = World::on(&world.state);
            let mut run = Run::new(&world, seed);
            (0..STEPS).for_each(|_| run.step());
            run.check();
        }
    });
}

impl Node {
    fn start(world: &World, backup: Backup) -> Self {
        Self { replica: world.replica_on(backup), running: Vec::new() }
    }
}

impl<'a> Run<'a> {
    fn new(world: &'a World, seed: u64) -> Self {
        if world.is_shared() {
            world.reset_redis(&Vec::new());
        }
        let hourly = json!({ "tokens": HOURLY_TOKENS, "per": "hour" });
        let in_usd = json!({ "usd": NanoUsd(TEAM_TOKENS * NANOS_PER_TOKEN) });
        Self {
            world,
            random: Rng::with_seed(seed),
            nodes: (0..if world.is_shared() { 3 } else { 1 })
                .map(|_| Node::start(world, world.new_backup()))
                .collect(),
            keys: [
                key(&format!("total-{seed}"), json!({ "budget": { "tokens": KEY_TOKENS } })),
                key(&format!("hourly-{seed}"), json!({ "budget": hourly, "limits": { "concurrent": 4 } })),
            ],
            team: team(&format!("team-{seed}"), in_usd),
            hours: HashSet::new(),
            billed: HashMap::new(),
            dump: (world.is_shared() && seed % 2 == 1).then(Vec::new),
            ticks_since_kill: 0,
        }
    }

    fn step(&mut self) {
        let at = self.random.usize(..self.nodes.len());
        self.note_hour();
        match self.random.u32(..100) {
            0..46 => self.begin_call(at),
            46..70 => self.end_attempt(at),
            70..78 => self.abandon_attempt(at),
            78..90 => self.tick(),
            90..93 => self.kill(at),
            93..97 => self.lose_redis(),
            _ => {
                self.world.step_clock(self.random.i64(-3600..3600));
                // One replica meets the new time before the others have renewed their leases.
                self.world.pass(2);
                self.note_hour();
                self.nodes[at].replica.flush();
            }
        }
    }

    fn note_hour(&mut self) {
        self.hours.insert(Period::Hour.containing(self.world.now.lock().wall));
    }

    fn begin_call(&mut self, at: usize) {
        let key = &self.keys[self.random.usize(..2)];
        let mut claim =
            if self.random.u8(..8) == 0 { open_call(key) } else { call(key, self.random.u64(INPUT..2000)) };
        claim.team = self.team.clone();
        if self.random.bool() {
            claim.task = task(&self.random.u8(..2).to_string(), json!({ "tokens": TASK_TOKENS }));
        }
        let node = &mut self.nodes[at];
        if let Ok(reservation) = node.replica.reserve(claim.clone()) {
            let max_tokens = INPUT + reservation.output_cap().unwrap().0;
            node.running.push(Attempt { reservation, claim, max_tokens });
        }
    }

    /// Picks a running attempt, and has the provider finish and bill it.
    fn finish_at_provider(&mut self, at: usize) -> Option<(Attempt, u64)> {
        let running = &mut self.nodes[at].running;
        let attempt = running.swap_remove(self.random.choice(0..running.len())?);
        let Attempt { claim, max_tokens, .. } = &attempt;
        let tokens = if self.random.u8(..4) == 0 { self.random.u64(..=*max_tokens) } else { *max_tokens };
        let task = claim.task.as_ref().map(|task| task.id.clone());
        *self.billed.entry((claim.caller.key.name.clone(), task)).or_default() += tokens;
        Some((attempt, tokens))
    }

    fn end_attempt(&mut self, at: usize) {
        if let Some((attempt, tokens)) = self.finish_at_provider(at) {
            end(attempt.reservation, tokens);
        }
    }

    /// The attempt times out or its client hangs up, so the gateway never learns what it cost.
    fn abandon_attempt(&mut self, at: usize) {
        let Some((Attempt { mut reservation, claim, max_tokens }, _)) = self.finish_at_provider(at) else {
            return;
        };
        reservation.unconfirmed = Usage::of_input(Tokens(max_tokens));
        if self.random.bool() && self.world.state.background.block_on(reservation.renew()).is_ok() {
            let max_tokens = INPUT + reservation.output_cap().unwrap().0;
            self.nodes[at].running.push(Attempt { reservation, claim, max_tokens });
        }
    }

    fn kill(&mut self, at: usize) {
        while let Some((attempt, _)) = self.finish_at_provider(at) {
            attempt.reservation.suspend();
        }
        let Replica { quota, state } = self.nodes.swap_remove(at).replica;
        // A real replica writes its backup ten times a second.
        if let QuotaStore::Fleet(fleet) = &quota.store {
            self.world.state.background.block_on(fleet.back_up());
        }
        self.nodes.push(Node::start(self.world, state.backup));
        self.ticks_since_kill = 0;
    }

    fn lose_redis(&mut self) {
        let Some(dump) = self.dump.take() else { return };
        // Only Redis knows of a killed replica's calls until their leases expire, so no loss comes that soon.
        while self.ticks_since_kill < TICKS_TO_EXPIRE {
            self.tick();
        }
        self.dump = Some(if self.random.bool() { self.world.dump_redis() } else { Vec::new() });
        self.tick();
        self.on_each_node(&[Self::begin_call, Self::end_attempt, Self::abandon_attempt]);
        self.world.reset_redis(&dump);
        self.on_each_node(&[Self::end_attempt, Self::begin_call]);
        self.tick();
    }

    fn on_each_node(&mut self, actions: &[fn(&mut Self, usize)]) {
        for at in 0..self.nodes.len() {
            actions.iter().for_each(|action| action(self, at));
        }
    }

    fn tick(&mut self) {
        self.world.pass(2);
        self.note_hour();
        self.ticks_since_kill += 1;
        self.random.shuffle(&mut self.nodes);
        self.nodes.iter().for_each(|node| node.replica.flush());
    }

    fn check(mut self) {
        while self.nodes.iter().any(|node| !node.running.is_empty()) {
            self.on_each_node(&[Self::end_attempt]);
        }
        (0..TICKS_TO_EXPIRE).for_each(|_| self.tick());

        let billed_to = |key: &Arc<Key>| -> u64 {
            self.billed.iter().filter(|((name, _), _)| *name == key.name).map(|(_, tokens)| tokens).sum()
        };
        let [total, hourly] = self.keys.each_ref().map(billed_to);
        println!("the provider billed {total} in total, and {hourly} in {} hours", self.hours.len());
        assert!(0 < total && total <= KEY_TOKENS && total + hourly <= TEAM_TOKENS);
        assert!(hourly <= HOURLY_TOKENS * self.hours.len() as u64);
        assert!(self.billed.iter().all(|((_, task), tokens)| task.is_none() || *tokens <= TASK_TOKENS));

        // The team was charged all that the provider billed.
        let replica = &self.nodes[0].replica;
        let raised = team(&self.team.as_ref().unwrap().name, json!({ "tokens": 10 * TEAM_TOKENS }));
        let rest = |tokens| Claim { team: raised.clone(), ..call(&key("last", json!({})), tokens) };
        assert_eq!(replica.spend(rest(10 * TEAM_TOKENS - total - hourly + 1)), SPENT);

        // No hold has leaked, and the budget agrees with the report to the token.
        let reported = self.keys.iter().map(|key| {
            let totals =
                replica.report(Filter { key: Some(key.name.clone()), ..Filter::default() }, &[])[0].totals;
            totals.usage.total().0 + totals.unconfirmed_tokens.0
        });
        replica.assert_left(10 * TEAM_TOKENS - reported.sum::<u64>(), rest);
    }
}
