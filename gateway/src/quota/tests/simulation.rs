//! Seeded runs of calls, crashes and clock steps. `ORKAS_SEEDS=500` runs more; a failure prints its seed.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;

const STEPS: usize = 300;
const KEY_TOKENS: u64 = 40_000;
const HOURLY_TOKENS: u64 = 4000;
const TEAM_TOKENS: u64 = 45_000;
const TASK_TOKENS: u64 = 6000;

struct Node {
    replica: Replica,
    /// Each with the most that its provider may bill.
    running: Vec<(Reservation, u64)>,
    /// Tokens that a crash now might lose.
    unflushed: u64,
}

struct Run<'a> {
    world: &'a World,
    random: Rng,
    nodes: Vec<Node>,
    /// With a budget in total, and by the hour. They are one team.
    keys: [Arc<Key>; 2],
    team: Option<Arc<Team>>,
    hours: HashSet<i64>,
    billed: u64,
    maybe_lost: u64,
}

#[test]
fn spend_never_passes_a_budget_through_calls_crashes_and_clock_steps() {
    let seeds = std::env::var("ORKAS_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    on_both_stores(|world| {
        for seed in 0..seeds {
            println!("seed {seed}");
            let mut run = Run::new(world, seed);
            (0..STEPS).for_each(|_| run.step());
            run.check();
        }
    });
}

impl Node {
    fn start(world: &World) -> Self {
        Self { replica: world.replica(), running: Vec::new(), unflushed: 0 }
    }
}

impl<'a> Run<'a> {
    fn new(world: &'a World, seed: u64) -> Self {
        let hourly = json!({ "tokens": HOURLY_TOKENS, "per": "hour" });
        let in_usd = json!({ "usd": NanoUsd(TEAM_TOKENS * NANOS_PER_TOKEN) });
        Self {
            world,
            random: Rng::with_seed(seed),
            nodes: (0..if world.is_shared() { 3 } else { 1 }).map(|_| Node::start(world)).collect(),
            keys: [
                key(&format!("total-{seed}"), json!({ "budget": { "tokens": KEY_TOKENS } })),
                key(&format!("hourly-{seed}"), json!({ "budget": hourly, "limits": { "concurrent": 4 } })),
            ],
            team: team(&format!("team-{seed}"), in_usd),
            hours: HashSet::new(),
            billed: 0,
            maybe_lost: 0,
        }
    }

    fn step(&mut self) {
        let at = self.random.usize(..self.nodes.len());
        self.note_hour();
        match self.random.u32(..100) {
            0..50 => self.begin_call(at),
            50..82 => self.end_call(at),
            82..94 => self.tick(),
            94..97 => {
                self.maybe_lost += self.nodes.swap_remove(at).unflushed;
                self.nodes.push(Node::start(self.world));
            }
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
        if let Ok(hold) = node.replica.reserve(claim) {
            let most = INPUT + hold.output_cap().unwrap().0;
            node.running.push((hold, most));
        }
    }

    fn end_call(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        if node.running.is_empty() {
            return;
        }
        let (hold, most) = node.running.swap_remove(self.random.usize(..node.running.len()));
        let used = if self.random.u8(..4) == 0 { self.random.u64(..=most) } else { most };
        end(hold, used);
        node.unflushed += used;
        self.billed += used;
    }

    fn tick(&mut self) {
        self.world.pass(2);
        self.note_hour();
        self.random.shuffle(&mut self.nodes);
        for node in &mut self.nodes {
            node.replica.flush();
            node.unflushed = 0;
        }
    }

    fn check(mut self) {
        for at in 0..self.nodes.len() {
            while !self.nodes[at].running.is_empty() {
                self.end_call(at);
            }
        }
        (0..15).for_each(|_| self.tick());

        let replica = &self.nodes[0].replica;
        let spent = |key: &Key, by: &[Dimension]| -> Vec<u64> {
            let rows = replica.report(Filter { key: Some(key.name.clone()), ..Filter::default() }, by);
            rows.iter().map(|row| row.totals.usage.total().0).collect()
        };
        let [total, hourly] = self.keys.each_ref().map(|key| spent(key, &[])[0]);
        let tasks: Vec<_> = self.keys.iter().flat_map(|key| spent(key, &[Dimension::Task])).collect();
        println!("spent {total} in total, {hourly} in {} hours, {tasks:?} in tasks", self.hours.len());
        assert!(total <= KEY_TOKENS && total + hourly <= TEAM_TOKENS);
        assert!(hourly <= HOURLY_TOKENS * self.hours.len() as u64);
        assert!(tasks.iter().all(|task| *task <= TASK_TOKENS));
        assert!((self.billed - self.maybe_lost..=self.billed).contains(&(total + hourly)) && total > 0);

        // No hold has leaked, and the budget agrees with the report to the token.
        let left = TEAM_TOKENS - total - hourly;
        let raised = team(&self.team.as_ref().unwrap().name, json!({ "tokens": TEAM_TOKENS + 100 }));
        let rest = |tokens| Claim { team: raised.clone(), ..call(&key("last", json!({})), tokens) };
        assert_eq!(replica.spend(rest(left + 101)), Err(ErrorKind::BudgetSpent));
        assert_eq!(replica.spend(rest(left + 100)), Ok(()));
    }
}
