//! What only a fleet promises.

use std::sync::Barrier;

use super::*;

#[test]
fn a_killed_replicas_hold_comes_back_within_30_seconds_and_a_running_call_keeps_its_own() {
    on_redis(|world| {
        let (killed, live) = (world.replica(), world.replica());
        let [ann, bob] = ["ann", "bob"].map(|name| key(name, json!({ "limits": { "concurrent": 1 } })));
        let _running = live.reserve(call(&bob, 100)).unwrap();
        drop((killed.reserve(call(&ann, 100)).unwrap(), killed));

        assert_eq!(live.spend(call(&ann, 100)), Err(ErrorKind::RateLimited));
        world.run_for(24, [&live]);
        assert_eq!(live.spend(call(&ann, 100)), Ok(()));
        world.run_for(120, [&live]);
        assert_eq!(live.spend(call(&bob, 100)), Err(ErrorKind::RateLimited));
    });
}

#[test]
fn a_step_of_the_clock_takes_no_lease_from_a_running_call_and_strands_no_dead_one() {
    on_redis(|world| {
        for step in [3600, -3600] {
            let (first, owner, killed) = (world.replica(), world.replica(), world.replica());
            let [ann, bob] =
                ["a", "b"].map(|it| key(&format!("{it}{step}"), json!({ "budget": { "tokens": 100 } })));
            let _running = owner.reserve(call(&ann, 100)).unwrap();
            drop((killed.reserve(call(&bob, 100)).unwrap(), killed));
            world.run_for(8, [&first, &owner]);

            world.step_clock(step);
            world.run_for(2, [&first]);
            assert_eq!(first.spend(call(&ann, 100)), Err(ErrorKind::RateLimited));
            world.run_for(10, [&first, &owner]);
            assert_eq!(first.spend(call(&ann, 100)), Err(ErrorKind::RateLimited));
            assert_eq!(first.spend(call(&bob, 100)), SPENT, "the dead hold has become a charge");
        }
    });
}

/// Drops `work` once Redis has run its first script, and before it has read the answer.
fn abandon(world: &World, work: impl Future) {
    let state::Store::Redis(redis) = &world.state.store else { unreachable!() };
    // The connection's thread is held meanwhile, or the answer might come within the first poll.
    let turn = Arc::new(Barrier::new(2));
    let held = turn.clone();
    world.state.background.spawn_detached(async move { (0..2).for_each(|_| _ = held.wait()) });
    turn.wait();
    world.state.background.block_on(async {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            _ = &mut work => {}
            () = std::future::ready(()) => {}
        }
        turn.wait();
        // One connection keeps commands in order.
        redis.command::<()>(&redis::cmd("PING")).await.unwrap();
    });
}

#[test]
fn a_call_abandoned_while_redis_is_asked_keeps_nothing() {
    on_redis(|world| {
        let terms = json!({ "limits": { "requests_per_minute": 2 }, "budget": { "tokens": 200 } });
        let (replica, ann) = (world.replica(), key("ann", terms));
        assert_eq!(replica.spend(call(&ann, 100)), Ok(()));
        abandon(world, replica.quota.reserve(call(&ann, 100)));
        assert_eq!(replica.spend(call(&ann, 100)), Ok(()));
    });
}

#[test]
fn a_batch_whose_answer_was_lost_is_counted_once() {
    on_redis(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "tokens": 300 } })));
        let QuotaStore::Fleet(fleet) = &replica.quota.store else { unreachable!() };
        assert_eq!(replica.spend(call(&ann, 100)), Ok(()));
        end(replica.reserve(call(&ann, 100)).unwrap(), 100);
        (0..3).for_each(|_| abandon(world, fleet.sync()));

        assert_eq!(replica.report(Filter::default(), &[])[0].totals.requests, 2);
        assert_eq!(replica.spend(call(&ann, 100)), Ok(()));
    });
}

#[test]
fn refused_calls_cannot_fill_redis_with_tasks() {
    on_redis(|world| {
        let state::Store::Redis(redis) = &world.state.store else { unreachable!() };
        let (replica, ann) = (world.replica(), key("ann", json!({})));
        let capped =
            |id: &str, cap: u64| Claim { task: task(id, json!({ "tokens": cap })), ..call(&ann, 100) };
        assert_eq!(replica.spend(capped("job", 1000)), Ok(()));

        (0..1100).for_each(|n| drop(replica.refusal(capped(&n.to_string(), 5))));

        let tasks = world.state.background.block_on(redis.command(redis::cmd("KEYS").arg("*:task:*")));
        assert_eq!(tasks.map(|names: Vec<String>| names.len()), Ok(1001));
        assert_eq!(replica.spend(capped("job", 150)), Err(ErrorKind::BudgetSpent));
        assert_eq!(replica.spend(capped("job", 1000)), Err(ErrorKind::BudgetSpent));
    });
}
