//! Replicas write back what a Redis has lost, and never more.

use super::*;

const UNAVAILABLE: Result<(), ErrorKind> = Err(ErrorKind::StateUnavailable);

fn ann() -> Arc<Key> {
    key("ann", json!({ "budget": [{ "tokens": 1000, "per": "day" }, { "tokens": 2000 }] }))
}

#[test]
fn replicas_restore_an_empty_or_older_redis_to_the_token() {
    for is_empty in [true, false] {
        on_redis(|world| {
            let (fleet, ann) = ([(); 3].map(|()| world.replica()), ann());
            let in_task = |budget, tokens| Claim { task: task("job", budget), ..call(&ann, tokens) };
            fleet[0].spend(call(&ann, 100)).unwrap();
            let [settled_since, still_running] = [(); 2].map(|()| fleet[1].reserve(call(&ann, 100)).unwrap());
            let dump = if is_empty { Vec::new() } else { world.dump_redis() };
            end(settled_since, 50);
            fleet[2].spend(in_task(json!({ "tokens": 300 }), 200)).unwrap();
            world.run_for(2, &fleet);
            let unsent = fleet[0].reserve(call(&ann, 100)).unwrap();

            world.reset_redis(&dump);
            end(unsent, 70);
            assert_eq!(fleet[2].spend(call(&ann, 20)), UNAVAILABLE);
            fleet[0].flush();
            assert_eq!(fleet[0].spend(call(&ann, 20)), UNAVAILABLE, "the others get time to restore");
            world.run_for(40, &fleet);

            assert_eq!(fleet[0].spend(call(&ann, 481)), LIMITED, "the running call is held again");
            end(still_running, 80);
            let totals = fleet[1].totals();
            assert_eq!((totals.requests, totals.usage.total().0, totals.unconfirmed_tokens.0), (5, 500, 0));
            fleet[0].assert_left(100, |tokens| in_task(json!({}), tokens));
            fleet[0].assert_left(400, |tokens| call(&ann, tokens));
        });
    }
}

#[test]
fn a_replica_that_restores_late_adds_only_what_the_others_did_not_know() {
    on_redis(|world| {
        let (early, late, ann) = (world.replica(), world.replica(), ann());
        early.spend(call(&ann, 100)).unwrap();
        late.spend(call(&ann, 200)).unwrap();

        world.reset_redis(&Vec::new());
        world.run_for(4, [&early]);
        early.spend(call(&ann, 400)).unwrap();
        world.run_for(4, [&late]);

        early.assert_left(300, |tokens| call(&ann, tokens));
    });
}

#[test]
fn a_replica_restores_what_others_spent_and_no_period_that_has_ended() {
    on_redis(|world| {
        let (ended, idle, ann) = (world.replica(), world.replica(), ann());
        ended.spend(call(&ann, 1000)).unwrap();
        world.run_for(2, [&idle]);

        world.reset_redis(&Vec::new());
        world.pass(86_400);
        world.run_for(4, [&idle]);

        assert_eq!(idle.spend(call(&ann, 600)), Ok(()));
        world.pass(86_400);
        idle.assert_left(400, |tokens| call(&ann, tokens));
    });
}

#[test]
fn a_replica_that_restarts_with_redis_restores_from_its_backup() {
    on_redis(|world| {
        let (ann, backup) = (ann(), world.new_backup());
        for _ in 0..3 {
            let replica = world.replica_on(backup.clone());
            world.run_for(4, [&replica]);
            replica.spend(call(&ann, 300)).unwrap();
            world.reset_redis(&Vec::new());
        }
        let replica = world.replica_on(backup.clone());
        assert_eq!(replica.spend(call(&ann, 20)), UNAVAILABLE);
        world.run_for(4, [&replica]);
        replica.assert_left(100, |tokens| call(&ann, tokens));
    });
}

#[test]
fn spend_that_an_earlier_release_stored_is_restored_though_its_key_stays_idle() {
    on_redis(|world| {
        let (ann, ops) = (ann(), team("ops", json!({ "tokens": 700 })));
        let in_team = |tokens| Claim { team: ops.clone(), ..call(&ann, tokens) };
        world.replica().spend(in_team(600)).unwrap();
        world.ask_redis::<()>(redis::cmd("DEL").arg("orkas:v1:{quota}:changed"));
        let replica = world.replica();
        replica.flush();

        world.reset_redis(&Vec::new());
        world.run_for(4, [&replica]);

        replica.assert_left(100, in_team);
        replica.assert_left(300, |tokens| call(&ann, tokens));
    });
}
