//! What both stores promise.

use orkas_gateway_core::pricing::Unpriced;

use super::*;

#[test]
fn a_budget_in_either_unit_is_held_then_settled_to_the_last_token() {
    on_both_stores(|world| {
        let replica = world.replica();
        for (name, budget) in [("tokens", json!({ "tokens": 1000 })), ("usd", json!({ "usd": 0.001 }))] {
            let ann = key(name, json!({ "budget": budget }));
            let running = replica.reserve(call(&ann, 600)).unwrap();
            assert_eq!(replica.spend(call(&ann, 401)), LIMITED);
            assert_eq!(replica.spend(call(&ann, 1001)), SPENT);
            end(running, 100);
            assert_eq!(replica.spend(call(&ann, 900)), Ok(()));
            assert_eq!(replica.spend(call(&ann, INPUT)), SPENT);
        }
    });
}

#[test]
fn an_open_ended_call_gets_what_is_free_unless_a_crowd_would_stunt_it() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "usd": 0.015 } })));
        let running = [(); 2].map(|()| replica.reserve(open_call(&ann)).unwrap());
        assert_eq!(running.each_ref().map(Reservation::output_cap), [Some(Tokens(8000)), Some(Tokens(6980))]);
        assert_eq!(
            replica.refusal(open_call(&ann)).message,
            r#"calls in flight hold $0.015 of the $0.015 left in the budget of key "ann""#
        );
        running.into_iter().for_each(|hold| end(hold, 7450));
        assert_eq!(replica.reserve(open_call(&ann)).unwrap().output_cap(), Some(Tokens(90)));
    });
}

#[test]
fn a_large_limit_is_lowered_so_that_parallel_calls_share_a_budget() {
    on_both_stores(|world| {
        let replica = world.replica();
        for (tokens, expected) in [
            (1_000_000, &[128_000, 128_000, 128_000, 128_000, 121_987][..]),
            (170_000, &[128_000, 10_495, 7868]),
            (80_000, &[19_997, 14_995, 11_244, 8431, 6320, 4738, 4096, 4096]),
            (10_000, &[9990]),
        ] {
            let ann = key(&tokens.to_string(), json!({ "budget": { "tokens": tokens } }));
            let output = Output::Between { min: Tokens(16), max: Tokens(128_000), is_requested: true };
            let running: Vec<_> = expected
                .iter()
                .map(|_| replica.reserve(Claim { output, ..call(&ann, INPUT) }).unwrap())
                .collect();
            assert_eq!(Vec::from_iter(running.iter().map(|hold| hold.output_cap().unwrap().0)), expected);
        }
    });
}

#[test]
fn unforeseen_input_is_held_and_near_the_end_of_a_budget_its_call_runs_alone() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "usd": 0.0025 } })));
        let search =
            || Claim { possible: Amount::new(Tokens(1), NanoUsd(NANOS_PER_TOKEN)) * 1000, ..call(&ann, 100) };
        let running = [(); 2].map(|()| replica.reserve(search()).unwrap());
        assert_eq!((replica.spend(search()), replica.spend(call(&ann, 300))), (LIMITED, Ok(())));
        running.into_iter().for_each(|hold| end(hold, 1000));

        let alone = replica.reserve(search()).unwrap();
        assert_eq!((replica.spend(search()), replica.spend(call(&ann, 20))), (LIMITED, LIMITED));
        end(alone, 1000);
        assert_eq!(replica.spend(search()), SPENT);
    });
}

#[test]
fn a_key_caps_each_task_and_only_the_operator_can_raise_that() {
    on_both_stores(|world| {
        let replica = world.replica();
        let spend = |cap: u64, id, header| {
            let task_budget = from_value(json!({ "tokens": cap })).unwrap();
            let ann = Arc::new(Key { name: "ann".to_owned(), task_budget, ..Key::default() });
            replica.spend(Claim { task: task(id, header), ..call(&ann, 100) })
        };
        assert_eq!([(); 2].map(|()| spend(150, "a", json!({ "tokens": 9000 }))), [Ok(()), SPENT]);
        assert_eq!([(); 2].map(|()| spend(250, "a", json!({}))), [Ok(()), SPENT]);
        assert_eq!([spend(150, "b", json!({})), spend(150, "c", json!({ "tokens": 99 }))], [Ok(()), SPENT]);
    });
}

#[test]
fn each_period_starts_afresh_on_the_calendar_and_never_reopens() {
    on_both_stores(|world| {
        let replica = world.replica();
        for (per, first, last, next) in [
            ("hour", "2028-02-01T05:00:00Z", "2028-02-01T05:59:59Z", "2028-02-01T06:00:00Z"),
            ("day", "2028-02-02T00:00:00Z", "2028-02-02T23:59:59Z", "2028-02-03T00:00:00Z"),
            ("month", "2028-02-01T00:00:00Z", "2028-02-29T23:59:59Z", "2028-03-01T00:00:00Z"),
            ("month", "2028-12-01T00:00:00Z", "2028-12-31T23:59:59Z", "2029-01-01T00:00:00Z"),
            ("month", "2100-02-01T00:00:00Z", "2100-02-28T23:59:59Z", "2100-03-01T00:00:00Z"),
        ] {
            let ann = key(next, json!({ "budget": [{ "tokens": 100, "per": per }, { "tokens": 250 }] }));
            let steps = [(first, Ok(())), (last, SPENT), (next, Ok(())), (last, SPENT), (next, SPENT)];
            for (time, expected) in steps.into_iter().chain([("2200-01-01T00:00:00Z", SPENT)]) {
                world.set_clock(time);
                assert_eq!(replica.spend(call(&ann, 100)), expected, "per {per}, at {time}");
            }
        }
    });
}

#[test]
fn keys_share_their_teams_budget_and_a_refusal_names_it() {
    on_both_stores(|world| {
        let (replica, ops) = (world.replica(), team("ops", json!({ "tokens": 500, "per": "day" })));
        let of = |name, tokens| Claim { team: ops.clone(), ..call(&key(name, json!({})), tokens) };
        assert_eq!(replica.spend(of("ann", 300)), Ok(()));
        assert_eq!(
            replica.refusal(of("bob", 201)).message,
            r#"the daily budget of team "ops" has 200 tokens of 500 tokens left, and this call may need 201 tokens"#
        );
        assert_eq!(replica.spend(of("bob", 200)), Ok(()));
    });
}

#[test]
fn a_tasks_budget_only_falls_and_belongs_to_its_caller() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({})));
        let with = |budget| Claim { task: task("job", budget), ..call(&ann, 100) };
        assert_eq!(replica.spend(with(json!({ "usd": 1 }))), Ok(()));
        assert_eq!(replica.spend(with(json!({ "usd": 0.00015 }))), SPENT);
        assert_eq!(replica.spend(with(json!({ "usd": 1, "tokens": 9000 }))), SPENT);
        assert_eq!(replica.spend(with(json!({}))), SPENT);
        for caller in [Caller { key: ann.clone(), guest: 7 }, Caller { key: key("bob", json!({})), guest: 0 }]
        {
            assert_eq!(replica.spend(Claim { caller, ..with(json!({ "tokens": 100 })) }), Ok(()));
        }
    });
}

#[test]
fn only_a_budget_in_money_refuses_a_model_with_no_price() {
    on_both_stores(|world| {
        let spend = |budget| {
            let claim = call(&key("ann", json!({ "budget": budget })), 100);
            world.replica().spend(Claim {
                unpriced: Some(Unpriced::Model("p/m".to_owned(), ServiceTier::Standard)),
                ..claim
            })
        };
        assert_eq!(spend(json!({ "tokens": 1000 })), Ok(()));
        assert_eq!(spend(json!({ "usd": 1000 })), Err(ErrorKind::Unpriced));
    });
}

#[test]
fn any_budget_refuses_what_is_not_metered() {
    on_both_stores(|world| {
        let spend = |terms| {
            let unpriced = Some(Unpriced::Unmetered("/videos is not metered".to_owned()));
            world.replica().spend(Claim { unpriced, ..call(&key("ann", terms), 100) })
        };
        assert_eq!(spend(json!({ "limits": { "concurrent": 5 } })), Ok(()));
        assert_eq!(spend(json!({ "budget": { "tokens": 1000 } })), Err(ErrorKind::Unmetered));
        assert_eq!(spend(json!({ "budget": { "usd": 1000 } })), Err(ErrorKind::Unmetered));
    });
}

#[test]
fn rates_allow_a_burst_refill_evenly_and_take_corrections() {
    on_both_stores(|world| {
        let replica = world.replica();
        let ann = key("ann", json!({ "limits": { "requests_per_minute": 3 } }));
        assert_eq!([(); 3].map(|()| replica.spend(call(&ann, 20))), [Ok(()); 3]);
        assert_eq!(replica.refusal(call(&ann, 20)).retry_after, Some(Duration::from_secs(20)));
        world.pass(20);
        assert_eq!([(); 2].map(|()| replica.spend(call(&ann, 20))), [Ok(()), LIMITED]);

        let bob = key("bob", json!({ "limits": { "tokens_per_minute": 600 } }));
        end(replica.reserve(call(&bob, 600)).unwrap(), 200);
        assert_eq!(replica.refusal(call(&bob, 450)).retry_after, Some(Duration::from_secs(5)));
        assert_eq!(replica.spend(call(&bob, 400)), Ok(()));
    });
}

#[test]
fn a_refused_call_consumes_nothing() {
    on_both_stores(|world| {
        let limits = json!({ "concurrent": 1, "requests_per_minute": 2, "tokens_per_minute": 200 });
        let (replica, ann) =
            (world.replica(), key("ann", json!({ "limits": limits, "budget": { "tokens": 200 } })));
        let running = replica.reserve(call(&ann, 100)).unwrap();
        assert_eq!([(); 3].map(|()| replica.spend(call(&ann, 100))), [LIMITED; 3]);
        end(running, 100);
        replica.flush();
        assert_eq!([(); 3].map(|()| replica.spend(call(&ann, 101))), [SPENT; 3]);
        assert_eq!(replica.spend(call(&ann, 100)), Ok(()));
        assert_eq!(replica.report(Filter::default(), &[])[0].totals.requests, 2);
    });
}

#[test]
fn a_restart_remembers_keys_teams_tasks_and_spend_from_before_a_budget() {
    on_both_stores(|world| {
        let (free, ops) = (key("ann", json!({})), team("ops", json!({ "tokens": 150 })));
        let in_team = || Claim { team: ops.clone(), ..call(&key("bob", json!({})), 100) };
        let in_task = |budget| Claim { task: task("job", budget), ..call(&key("cy", json!({})), 100) };
        for claim in [call(&free, 100), in_team(), in_task(json!({ "tokens": 150 }))] {
            assert_eq!(world.replica().spend(claim), Ok(()));
        }
        let capped = key("ann", json!({ "budget": { "usd": 0.00015, "per": "month" } }));
        for claim in [call(&capped, 100), in_team(), in_task(json!({}))] {
            assert_eq!(world.replica().spend(claim), SPENT);
        }
    });
}

#[test]
fn an_alert_fires_once_in_each_period() {
    on_both_stores(|world| {
        let replica = world.replica();
        let ann = key(
            "ann",
            json!({ "budget": [{ "usd": 5 }, { "tokens": 400, "per": "hour", "alert_at": 0.5 }] }),
        );
        let fired = replica.quota.metrics.alerts.with_label_values(&["key", "ann", "tokens", "hour"]);
        let spend = |()| replica.spend(call(&ann, 100)).map(|()| fired.get()).unwrap();
        assert_eq!([(); 4].map(spend), [0, 1, 1, 1]);
        world.pass(3600);
        assert_eq!([(); 2].map(spend), [1, 2]);
    });
}

#[test]
fn absurd_numbers_close_a_budget_and_break_nothing() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "tokens": u64::MAX } })));
        assert_eq!(replica.spend(call(&ann, u64::MAX)), SPENT);
        let running = [(); 2].map(|()| replica.reserve(call(&ann, 100)).unwrap());
        for hold in running {
            end(hold, u64::MAX);
            replica.flush();
        }
        assert_eq!(replica.spend(call(&ann, 100)), SPENT);
        assert_eq!(
            replica.report(Filter::default(), &[])[0].totals.usage.output,
            Tokens(orkas_gateway_core::budget::MAX_COUNT)
        );
    });
}

#[test]
fn a_report_groups_and_filters_by_day_key_task_and_model() {
    on_both_stores(|world| {
        let (replica, odd) = (world.replica(), "a \"job\": {é}");
        let [ann, bob] = ["ann", "bob"].map(|name| key(name, json!({})));
        replica.spend(Claim { task: task(odd, json!({})), ..call(&ann, 100) }).unwrap();
        replica.spend(call(&bob, 20)).unwrap();
        world.pass(86_400);
        replica.spend(Claim { task: task(odd, json!({})), ..call(&ann, 300) }).unwrap();
        let mut unpriced = replica.reserve(call(&ann, 50)).unwrap();
        unpriced.set_target("p/new", &Model::default(), ServiceTier::Standard);
        end(unpriced, 50);

        let tokens = |filter, by: &[Dimension]| -> Vec<_> {
            replica.report(filter, by).iter().map(|row| row.totals.usage.total().0).collect()
        };
        let all = Filter::default;
        assert_eq!(tokens(all(), &[Dimension::Day, Dimension::Key]), [100, 20, 350]);
        assert_eq!(tokens(all(), &[Dimension::Model]), [420, 50]);
        assert_eq!(tokens(Filter { task: Some(odd.to_owned()), ..all() }, &[Dimension::Day]), [100, 300]);
        assert_eq!(
            tokens(Filter { model: Some("m".to_owned()), since: "2028-01-31".parse().ok(), ..all() }, &[]),
            [300]
        );
        assert_eq!(tokens(Filter { key: Some("nobody".to_owned()), ..all() }, &[]), [0]);
        assert_eq!(replica.report(all(), &[Dimension::Task])[0].group.task.as_deref(), Some(odd));
        let totals = replica.report(all(), &[])[0].totals;
        assert_eq!((totals.cost, totals.unpriced_requests), (NanoUsd(420_000), 1));

        world.pass(9 * 86_400);
        replica.flush();
        assert_eq!((tokens(all(), &[Dimension::Task]), tokens(all(), &[])), (vec![], vec![470]));
    });
}

#[test]
fn unconfirmed_usage_is_charged_to_budgets_and_reported_apart() {
    on_both_stores(|world| {
        let (replica, ann) = (world.replica(), key("ann", json!({ "budget": { "usd": 0.001 } })));
        let mut abandoned = replica.reserve(call(&ann, 600)).unwrap();
        abandoned.unconfirmed.output = Tokens(500);
        end(abandoned, 100);

        let totals = replica.report(Filter::default(), &[])[0].totals;
        assert_eq!((totals.usage.total(), totals.cost), (Tokens(100), NanoUsd(100_000)));
        assert_eq!((totals.unconfirmed_tokens, totals.unconfirmed_cost), (Tokens(500), NanoUsd(500_000)));
        assert_eq!([401, 400].map(|tokens| replica.spend(call(&ann, tokens))), [SPENT, Ok(())]);
    });
}

#[test]
fn a_retry_needs_room_in_the_budget_and_is_not_another_request() {
    on_both_stores(|world| {
        let limits = json!({ "concurrent": 1, "requests_per_minute": 2 });
        let (replica, ann) =
            (world.replica(), key("ann", json!({ "limits": limits, "budget": { "tokens": 500 } })));
        let retry = |attempt: &mut Reservation| {
            attempt.unconfirmed.output = Tokens(200);
            world.state.background.block_on(attempt.renew()).map_err(|error| error.kind)
        };
        let mut attempt = replica.reserve(call(&ann, 200)).unwrap();
        assert_eq!(retry(&mut attempt), Ok(()));
        assert_eq!(replica.spend(call(&ann, 20)), LIMITED, "the retry keeps the call's slot");
        assert_eq!(retry(&mut attempt), SPENT);
        drop(attempt);

        assert_eq!((replica.totals().requests, replica.totals().unconfirmed_tokens), (1, Tokens(400)));
        replica.assert_left(100, |tokens| call(&ann, tokens));
    });
}

#[test]
fn the_early_check_takes_nothing_and_refuses_only_what_reserving_would() {
    on_both_stores(|world| {
        let replica = world.replica();
        let admit = |key: &Arc<Key>| {
            let caller = Caller { key: key.clone(), guest: 0 };
            world.state.background.block_on(replica.quota.admit(&caller, None)).map_err(|error| error.kind)
        };
        let ann = key("ann", json!({ "limits": { "requests_per_minute": 1 } }));
        assert_eq!(
            [admit(&ann), admit(&ann), replica.spend(call(&ann, 20)), admit(&ann)],
            [Ok(()), Ok(()), Ok(()), LIMITED]
        );
        world.pass(60);
        assert_eq!(admit(&ann), Ok(()));

        let bob = key("bob", json!({ "limits": { "concurrent": 1 }, "budget": { "tokens": 100 } }));
        let running = replica.reserve(call(&bob, 50)).unwrap();
        assert_eq!(admit(&bob), LIMITED);
        end(running, 50);
        assert_eq!([admit(&bob), replica.spend(call(&bob, 50)), admit(&bob)], [Ok(()), Ok(()), SPENT]);
        assert_eq!(admit(&key("bob", json!({ "budget": { "tokens": 101 } }))), Ok(()));
    });
}

#[test]
fn a_new_key_with_an_old_name_has_tasks_of_its_own() {
    on_both_stores(|world| {
        let replica = world.replica();
        let spend = |id: Option<&str>| {
            let ann = Arc::new(Key { name: "ann".to_owned(), id: id.map(str::to_owned), ..Key::default() });
            replica.spend(Claim { task: task("job", json!({ "tokens": 100 })), ..call(&ann, 100) })
        };
        assert_eq!(
            [None, Some("ann~1"), Some("ann~2"), Some("ann~1")].map(spend),
            [Ok(()), Ok(()), Ok(()), SPENT]
        );
    });
}
