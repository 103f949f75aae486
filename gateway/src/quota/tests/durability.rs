//! Spend survives kills and long pauses, on both stores.

use super::*;

/// Returns the next replica, once it has charged the calls of the one that was killed.
fn restart(world: &World, killed: Replica) -> Replica {
    drop(killed);
    let replica = world.replica();
    world.run_for(30, [&replica]);
    replica
}

#[test]
fn calls_in_flight_at_a_kill_are_charged_once_to_their_key_team_and_task() {
    on_both_stores(|world| {
        let (ann, ops) =
            (key("ann", json!({ "budget": { "tokens": 1000 } })), team("ops", json!({ "tokens": 900 })));
        let claim = |tokens| Claim {
            team: ops.clone(),
            task: task("job", json!({ "tokens": 700 })),
            ..call(&ann, tokens)
        };
        let replica = world.replica();
        replica.reserve(claim(100)).unwrap().suspend();
        replica.flush();
        replica.reserve(claim(200)).unwrap().suspend();

        // The second replica is killed before it has saved anything.
        drop((replica, world.replica()));
        let replica = restart(world, restart(world, world.replica()));

        let totals = replica.totals();
        assert_eq!((totals.requests, totals.usage), (2, Usage::default()));
        assert_eq!((totals.unconfirmed_tokens, totals.unconfirmed_cost), (Tokens(300), NanoUsd(300_000)));
        replica.assert_left(400, |tokens| Claim { task: task("job", json!({})), ..claim(tokens) });
        replica.assert_left(200, |tokens| Claim { task: None, ..claim(tokens) });
        replica.assert_left(100, |tokens| call(&ann, tokens));
    });
}

#[test]
fn a_kill_is_charged_no_more_output_than_the_bound() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "usd": 1 } })));
        replica.reserve(call(&ann, 128_000)).unwrap().suspend();
        assert_eq!(restart(world, replica).totals().unconfirmed_tokens, Tokens(INPUT + 32_000));
    });
}

#[test]
fn calls_that_ended_just_before_a_kill_stay_charged() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "tokens": 1000 } })));
        let saved_as_open = replica.reserve(call(&ann, 300)).unwrap();
        replica.flush();
        end(saved_as_open, 100);
        end(replica.reserve(call(&ann, 300)).unwrap(), 100);

        // Redis was never told how the calls ended, so it charges their holds.
        let left = if world.is_shared() { 400 } else { 800 };
        restart(world, replica).assert_left(left, |tokens| call(&ann, tokens));
    });
}

#[test]
fn a_receipt_replaces_the_unconfirmed_charge_with_the_real_usage() {
    on_both_stores(|world| {
        for (name, terms, wait) in [
            ("at-once", json!({ "budget": { "tokens": 1000, "per": "day" } }), 0),
            ("later", json!({ "budget": { "tokens": 1000, "per": "day" } }), 30),
            ("unlimited", json!({}), 30),
        ] {
            let (replica, ann) = (world.replica(), key(name, terms));
            let running = replica.reserve(call(&ann, 900)).unwrap();
            let receipt = json!(running.receipt());
            running.suspend();
            drop(replica);

            let replica = world.replica();
            world.run_for(wait, [&replica]);
            replica.quota.confirm(
                &from_value(receipt).unwrap(),
                Usage::of_input(Tokens(50)),
                Some(NanoUsd(7)),
            );
            if world.is_shared() {
                replica.flush();
            }

            let replica = restart(world, replica);
            let rows = replica
                .report(Filter { key: Some(name.to_owned()), ..Filter::default() }, &[Dimension::Model]);
            let expected = Totals::of_call(Usage::of_input(Tokens(50)), Some(NanoUsd(7)));
            assert_eq!(rows.iter().map(|row| row.totals).collect::<Vec<_>>(), [expected], "{name}");
            let capped = key(name, json!({ "budget": { "tokens": 1000, "per": "day" } }));
            replica.assert_left(950, |tokens| call(&capped, tokens));
        }
    });
}

#[test]
fn a_replica_that_was_paused_for_a_weekend_is_charged_what_its_calls_used() {
    on_redis(|world| {
        let (paused, other) = (world.replica(), world.replica());
        let ann = key("ann", json!({ "budget": { "tokens": 1000 } }));
        let [ended, running] = [(); 2].map(|()| paused.reserve(call(&ann, 400)).unwrap());
        world.run_for(30, [&other]);
        assert_eq!(other.totals().unconfirmed_tokens, Tokens(800));

        world.pass(3 * 86_400);
        end(ended, 100);
        paused.flush();
        assert_eq!(other.spend(call(&ann, 501)), LIMITED);
        end(running, 100);

        assert_eq!((paused.totals().requests, paused.totals().unconfirmed_tokens), (2, Tokens::ZERO));
        other.assert_left(800, |tokens| call(&ann, tokens));
    });
}

#[test]
fn a_task_keeps_its_budget_and_spend_for_weeks() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({})));
        replica.spend(Claim { task: task("job", json!({ "tokens": 300 })), ..call(&ann, 100) }).unwrap();
        if world.is_shared() {
            // Redis expires keys by its own clock.
            let names: Vec<String> = world.ask_redis(redis::cmd("KEYS").arg("*:task:*"));
            assert!(world.ask_redis::<u64>(redis::cmd("TTL").arg(&names[0])) > 29 * 86_400);
        }
        world.pass(29 * 86_400);
        restart(world, replica)
            .assert_left(200, |tokens| Claim { task: task("job", json!({})), ..call(&ann, tokens) });
    });
}
