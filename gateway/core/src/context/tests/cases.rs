use super::*;

#[test]
fn a_result_is_whole_the_first_time_unless_it_cannot_fit() {
    let fixture = Fixture::new(&json!({"budget": 3000}));
    let ending_with = |words| [opening(), routine(0..8), exchange(99, prose(words, 1)).into()].concat();

    assert_eq!(fixture.send(&ending_with(2000)).messages.last(), ending_with(2000).last());
    let sent = fixture.send(&ending_with(20_000));
    assert!(sent.tokens <= 3000 && sent.text().matches("were cut to save space").count() == 1);
}

#[test]
fn a_cap_cuts_a_result_from_first_sight_and_breaks_no_cache() {
    let fixture = Fixture::new(&json!({"result_cap": 400}));
    let messages = [opening(), exchange(99, prose(3000, 1)).into(), routine(0..3)].concat();

    let (first, later) = (fixture.send(&messages[..4]), fixture.send(&messages));

    assert!(fixture.count(&first.messages[3..]) <= 403);
    assert_eq!(later.messages, [&first.messages[..], &messages[4..]].concat());
}

#[test]
fn a_cap_is_for_each_result() {
    let call = |id| json!({"type": "tool_use", "id": id, "name": "Read", "input": {}});
    let result =
        |id, words| json!({"type": "tool_result", "tool_use_id": id, "content": prose(words, words)});
    let results = json!([result("a", 300), result("b", 310), result("c", 3000)]);
    let calls = json!({"role": "assistant", "content": [call("a"), call("b"), call("c")]});
    let messages = [says("user", "Read."), calls, json!({"role": "user", "content": results})];

    let sent = Fixture::of_messages(&json!({"result_cap": 400})).send(&messages);

    assert!(sent.has(&prose(300, 300)) && sent.has(&prose(310, 310)) && sent.tokens < 1300);
}

#[test]
fn a_pointer_never_outlives_the_text_that_it_points_to() {
    let fixture = Fixture::new(&json!({"budget": 4000, "stages": ["condense"]}));
    let mut messages =
        [opening(), (97..100).flat_map(|turn| exchange(turn, prose(1400, 1))).collect()].concat();
    let mut pointers = 0;
    for turn in 0..20 {
        messages.extend(routine(turn..turn + 1));
        let sent = fixture.send(&messages);
        assert!(!sent.has(condense::POINTER) || sent.has(&prose(1400, 1)), "at {turn}");
        pointers += sent.find(condense::POINTER).len();
    }
    assert!(pointers > 0);
}

#[test]
fn the_last_three_steps_stay_whole() {
    let fixture = Fixture::new(&json!({"budget": 4400, "compact_to": 0.05}));
    for turns in 3..50 {
        let messages = [opening(), routine(0..turns)].concat();
        assert!(fixture.send(&messages).messages.ends_with(&messages[messages.len() - 6..]), "at {turns}");
    }
}

#[test]
fn the_file_that_is_being_edited_outlasts_newer_output() {
    let source = lines(60, |n| format!("{n}\tlet rate_{n} = base_rate * {n} + surcharge;"));
    let edit = |n: usize| json!({"file_path": "/shop/tax.rs", "old_string": format!("rate_{n}"), "new_string": "rate"});
    let mut messages = [opening(), step("", "Read", &json!({"file_path": "/shop/tax.rs"}), &source)].concat();
    for turn in 0..30 {
        messages.extend(step("", "Edit", &edit(turn), "The file was updated."));
        messages.extend(step("", "Bash", &json!({"command": format!("make {turn}")}), &prose(600, turn)));
    }

    let sent = Fixture::new(&json!({"budget": 16000, "compact_to": 0.45})).send(&messages);

    assert!(sent.has(&source) && !sent.has(&prose(600, 10)));
}

/// Sends each request of `messages` in turn, and returns the lengths of those that did not extend the one before.
fn cache_breaks(fixture: &Fixture, messages: &[Value]) -> Vec<usize> {
    let (mut last, mut breaks) = (Vec::new(), Vec::new());
    for length in (2..messages.len()).filter(|&length| messages[length]["role"] == "assistant") {
        let sent = fixture.send(&messages[..length]).messages;
        breaks.extend((!sent.starts_with(&last)).then_some(length));
        last = sent;
    }
    breaks
}

#[test]
fn compactions_are_rare_however_large_the_prompt() {
    for (prompt, interval) in [(100, 12), (1200, 12), (1700, 1), (6000, 1)] {
        let messages =
            [vec![says("system", prose(prompt, 0)), says("user", "Go.")], routine(0..100)].concat();
        let fixture = Fixture::new(&json!({"budget": 2200, "compact_interval": interval}));

        let breaks = cache_breaks(&fixture, &messages).len();

        assert!((3..=10).contains(&breaks), "{breaks} breaks after a prompt of {prompt} words");
    }
}

#[test]
fn a_compaction_comes_early_when_the_person_speaks() {
    let turn = |n: usize| {
        [routine(n * 2..n * 2 + 2), vec![says("assistant", "Done."), says("user", "Next.")]].concat()
    };
    let messages = [opening(), (0..60).flat_map(turn).collect()].concat();

    let breaks = cache_breaks(&Fixture::new(&json!({"budget": 8000})), &messages);

    assert!(
        breaks.len() > 3 && breaks[1..].iter().all(|length| messages[length - 1]["role"] == "user"),
        "{breaks:?}"
    );
}

#[test]
fn a_request_for_a_summary_sees_the_history_uncut_if_it_fits() {
    let history = [opening(), routine(0..30)].concat();
    for words in clients::SUMMARY_REQUESTS {
        let messages =
            [history.clone(), vec![says("user", format!("Respond with text only.\n{words} it."))]].concat();

        assert_eq!(
            Fixture::new(&json!({"budget": 2000, "result_cap": 100})).send(&messages).messages,
            messages
        );
        let capped = Fixture::new(&json!({"budget": 2000, "hard_cap": 8000})).send(&messages);
        assert!((5000..=8000).contains(&capped.tokens), "{}", capped.tokens);
    }
    let quoted = [history, exchange(99, clients::SUMMARY_REQUESTS[0]).into()].concat();
    assert!(Fixture::new(&json!({"budget": 2000})).send(&quoted).tokens <= 2000);
}

#[test]
fn what_a_compaction_holds_does_not_grow_with_the_history() {
    let held = |turns| {
        let fixture = Fixture::new(&json!({"budget": 3000}));
        fixture.with(&[opening(), routine(0..turns)].concat(), |conversation| {
            let bounds = fixture.settings.bounds(fixture.settings.budget, None);
            let fold = Fold { conversation, settings: &fixture.settings, bounds };
            let mut history = fixture.compressor.resume(fold);
            fold.advance(&mut history, conversation.outlines().len() - 1);
            history.archive.bytes
        })
    };

    assert!(held(1200) < held(300) * 3 / 2);
}

#[test]
fn a_repeated_result_goes_before_any_other() {
    let twice = [exchange(98, prose(1500, 1)), exchange(99, prose(1500, 1))].concat();
    let messages = [opening(), routine(0..1), twice].concat();

    let sent =
        Fixture::new(&json!({"budget": 3400, "compact_to": 0.9, "stages": ["condense"]})).send(&messages);

    assert_eq!(sent.messages[5]["content"], condense::POINTER);
    assert_eq!((&sent.messages[3], &sent.messages[7]), (&messages[3], &messages[7]));
}

#[test]
fn observations_in_user_messages_and_long_arguments_are_condensed() {
    let observation = says("user", format!("OBSERVATION:\n{}", prose(900, 1)));
    let write = calls(None, &["w".into()], &json!({"path": "notes.txt", "text": prose(900, 2)}));
    let older = vec![says("assistant", "Looking."), observation, write, answers("w", "written")];
    let messages = [opening(), older, routine(0..1)].concat();
    let fixture = Fixture::new(&json!({"budget": 2100, "stages": ["condense"]}));

    let sent = fixture.send(&messages);

    assert!(fixture.count(&sent.messages[3..4]) < 300 && fixture.count(&sent.messages[4..5]) < 150);
    let arguments = sent.messages[4]["tool_calls"][0]["function"]["arguments"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(arguments).unwrap()["path"], "notes.txt");
}

#[test]
fn nothing_is_dropped_where_condensing_reaches_a_high_watermark() {
    let talk = (0..8).flat_map(|turn| [says("assistant", prose(30, turn)), says("user", prose(200, turn))]);
    let messages = [opening(), routine(0..8), talk.collect()].concat();
    let budget = Fixture::new(&json!({})).count(&messages) - 1;

    let sent = Fixture::new(&json!({"budget": budget, "compact_to": 0.9})).send(&messages);

    assert_eq!((sent.stages, sent.messages.len()), (vec![Stage::Condense], messages.len()));
}

#[test]
fn drop_leaves_the_kept_window_for_the_later_stages() {
    let fixture =
        Fixture::new(&json!({"budget": 4000, "keep_turns": 5, "stages": ["drop", "summarize", "condense"]}));
    for turns in 10..40 {
        let sent = fixture.send(&[opening(), routine(0..turns)].concat());
        assert!(sent.messages.iter().filter(|message| message["role"] == "tool").count() >= 5, "at {turns}");
        assert!(sent.tokens <= 4000);
    }
}

#[test]
fn work_is_saved_although_the_client_moves_a_mark_along_its_newest_message() {
    let fixture = Fixture::new(&json!({"budget": 2000}));
    let marked = |turns| {
        let mut messages = [opening(), routine(0..turns)].concat();
        messages.last_mut().unwrap()["cache_control"] = json!({"type": "ephemeral"});
        messages
    };
    (1..40).for_each(|turns| drop(fixture.send(&marked(turns))));

    let resumed = fixture.with(&marked(40), |conversation| {
        let bounds = fixture.settings.bounds(fixture.settings.budget, None);
        fixture.compressor.resume(Fold { conversation, settings: &fixture.settings, bounds }).length
    });

    assert!(resumed > 60, "resumed after {resumed} of 82 messages");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    for (settings, cause) in [
        (json!({"budget": 9, "hard_cap": 8}), "budget (9) is above hard_cap (8)"),
        (json!({"result_cap": 0}), "result_cap must be above 0"),
        (json!({"stages": ["drop", "drop"]}), "stages lists drop twice"),
        (json!({"compact_to": 1}), "compact_to (1) must be between"),
        (json!({"stages": ["drop"], "summarizer": "p/m"}), "stages lacks summarize"),
        (json!({"stages": ["drop"], "result_cap": 9}), "stages lacks condense"),
    ] {
        let mistake = serde_json::from_value::<ContextSettings>(settings).unwrap().check().unwrap_err();
        assert!(mistake.contains(cause), "{mistake}");
    }
}

#[test]
fn reports_that_follow_the_newest_step_are_cut_like_its_results() {
    let report = |n| says("user", format!("<task-notification>{}</task-notification>", prose(3000, n)));
    let messages = [opening(), routine(0..2), (0..6).map(report).collect()].concat();

    for settings in [json!({"result_cap": 500}), json!({"hard_cap": 5000})] {
        assert!(Fixture::new(&settings).send(&messages).tokens <= 5000, "{settings}");
    }
}

#[test]
fn a_moving_cache_mark_never_makes_replicas_differ() {
    let reply = |n: usize, is_marked: bool| {
        let mut text = json!({"type": "text", "text": lines(60, |line| format!("{line}:{n}"))});
        text["cache_control"] = is_marked.then(|| json!({"type": "ephemeral"})).into();
        text.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let thinking = json!({"type": "thinking", "thinking": "", "signature": "s".repeat(100 + n)});
        [json!({"role": "assistant", "content": [thinking, text]}), says("user", "Go on.")]
    };
    let settings = json!({"budget": 2500});
    let warm = Fixture::of_messages(&settings);
    for turns in 1..40 {
        let messages =
            [vec![says("user", "Go.")], (0..turns).flat_map(|n| reply(n, n + 1 == turns)).collect()].concat();

        assert_eq!(warm.send(&messages), Fixture::of_messages(&settings).send(&messages), "at {turns}");
    }
}

#[test]
fn only_what_follows_the_latest_checkpoint_counts_as_work() {
    let fixture = Fixture::new(&json!({"budget": 2000}));
    let is_within_limit = |messages: &[Value]| {
        let bounds = fixture.settings.bounds(fixture.settings.budget, None);
        fixture.with(messages, |it| {
            fixture.compressor.try_compress(it, &fixture.settings, bounds, 40_000).is_ok()
        })
    };
    let messages = [opening(), routine(0..400)].concat();
    assert!(!is_within_limit(&messages));

    fixture.send(&messages);
    assert!(is_within_limit(&[messages, routine(400..401)].concat()));
}
