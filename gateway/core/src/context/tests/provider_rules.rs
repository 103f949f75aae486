//! A compressed history is one that the provider accepts.

use super::*;

#[test]
fn a_result_that_a_program_will_read_is_never_cut() {
    let rows = lines(900, |n| format!("order {n}"));
    let caller = json!({"type": "code_execution_20260120", "tool_id": "s"});
    let blocks = json!([
        {"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {"code": "orders()"}},
        {"type": "tool_use", "id": "t", "name": "orders", "input": {}, "caller": caller},
    ]);
    let result =
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": rows}]});
    let messages = [says("user", "Add them up."), json!({"role": "assistant", "content": blocks}), result];
    let items = [
        says("user", "Add them up."),
        json!({"type": "program", "call_id": "p", "code": "orders()", "fingerprint": "f"}),
        json!({"type": "function_call", "call_id": "c", "name": "orders", "arguments": "{}", "caller": {"type": "program", "caller_id": "p"}}),
        json!({"type": "function_call_output", "call_id": "c", "output": rows}),
    ];
    let settings = json!({"budget": 1000, "result_cap": 300});

    assert_eq!(Fixture::of_messages(&settings).send(&messages).messages, messages);
    assert_eq!(Fixture::of_responses(&settings).send(&items).messages, items);
}

#[test]
fn a_program_and_its_calls_stay_or_go_together() {
    let caller = json!({"type": "program", "caller_id": "p"});
    let mut items =
        vec![says("user", "Add them up."), json!({"type": "program", "call_id": "p", "code": "orders()"})];
    for n in 0..12 {
        items.push(json!({"type": "function_call", "call_id": "c", "name": "orders", "arguments": "{}", "caller": caller}));
        items.push(json!({"type": "function_call_output", "call_id": "c", "output": prose(260, n)}));
    }
    items.push(json!({"type": "program_output", "call_id": "p", "result": "12"}));
    items.extend(codex_routine(0..20));
    let fixture = Fixture::of_responses(&json!({"budget": 2000}));

    for length in (4..=items.len()).filter(|&length| items[length - 1]["type"] == "function_call_output") {
        let is_programs = |item: &&Value| item["call_id"] == "p" || item["caller"] == caller;
        let sent = fixture.send(&items[..length]).messages.iter().filter(is_programs).count();

        assert!(sent == 0 || sent == items[..length].iter().filter(is_programs).count(), "at {length}");
        assert!(length < items.len() || sent == 0);
    }
}

#[test]
fn a_turn_that_the_provider_resumed_stays_with_its_start() {
    let call =
        json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "ports"}});
    let mut messages = [vec![says("user", "Look.")], claude_routine(0..8)].concat();
    messages[9]["content"].as_array_mut().unwrap().insert(0, call);
    messages[11]["content"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({"type": "web_search_tool_result", "tool_use_id": "s", "content": []}));
    messages.extend(claude_routine(8..14));
    let fixture = Fixture::of_messages(&json!({"budget": 1500}));

    for length in (13..=messages.len()).step_by(2) {
        let sent = fixture.send(&messages[..length]);
        assert_eq!(sent.has("server_tool_use"), sent.has("web_search_tool_result"), "at {length}");
    }
}

#[test]
fn no_citation_outlives_its_source() {
    let source = json!({"type": "search_result", "source": "https://example.com", "content": []});
    let cited = |n| json!({"type": "text", "text": prose(150, n), "citations": [{"search_result_index": 0}]});
    let mut messages =
        [vec![says("user", "Look.")], claude_step("search", &json!({}), json!({"content": [source]}), &[])]
            .concat();
    let fixture = Fixture::of_messages(&json!({"budget": 2000}));
    let mut kept = Vec::new();
    for n in 0..10 {
        messages.extend([json!({"role": "assistant", "content": [cited(n)]}), says("user", "And then?")]);
        messages.extend(claude_routine(n..n + 1));

        let sent = fixture.send(&messages);

        assert_eq!(sent.has("search_result_index"), sent.has("https://example.com"), "at {n}");
        kept.push(sent.has("search_result_index"));
    }
    assert!(kept[0] && !kept[9]);
}

#[test]
fn a_system_message_in_messages_stands_between_the_user_and_the_assistant() {
    let turn =
        |n: usize| [claude_routine(n * 4..n * 4 + 4), vec![says("system", format!("Rule {n}."))]].concat();
    let messages =
        [vec![says("user", "Go."), says("system", "Be brief.")], (0..8).flat_map(turn).collect()].concat();

    let sent = Fixture::of_messages(&json!({"budget": 2500})).send(&messages);

    let roles: String = sent.messages.iter().map(|message| &message["role"].as_str().unwrap()[..1]).collect();
    assert!(!roles.contains("su") && !roles.contains("as") && roles.matches('s').count() == 9, "{roles}");
    assert!((0..8).map(|n| sent.find(&format!("Rule {n}."))).is_sorted());
}

#[test]
fn a_notice_between_a_call_and_its_output_parts_neither() {
    let mut items = [vec![says("user", "Go.")], codex_routine(0..30)].concat();
    items.splice(4..4, [says("developer", "Approved: make"), says("developer", "Approved: ls")]);

    let sent = Fixture::of_responses(&json!({"budget": 2000})).send(&items).messages;

    let start = sent.iter().position(|item| *item == items[3]).unwrap();
    assert_eq!(
        (&sent[start..start + 3], &sent[start + 3]["type"]),
        (&items[3..6], &json!("function_call_output"))
    );
}

#[test]
fn a_program_that_the_person_interrupted_holds_nothing_back() {
    let program = json!({"type": "program", "call_id": "p", "code": "orders()"});
    let items = [vec![says("user", "Go."), program, says("user", "Stop.")], codex_routine(0..60)].concat();

    assert!(Fixture::of_responses(&json!({"budget": 3000})).send(&items).tokens <= 3000);
}

#[test]
fn a_message_to_go_on_from_changes_nothing_before_it() {
    let fixture = Fixture::new(&json!({"budget": 3600}));
    let messages = [opening(), routine(0..9), exchange(99, prose(2600, 1)).into()].concat();
    let prefill = says("assistant", prose(900, 2));

    let sent = fixture.send(&[messages.clone(), vec![prefill.clone()]].concat()).messages;

    assert_eq!(sent, [fixture.send(&messages).messages, vec![prefill]].concat());
}

#[test]
fn no_summary_is_put_into_a_running_program() {
    let program = json!({"type": "program", "call_id": "p", "code": "orders()"});
    let items =
        [vec![says("user", "Go.")], codex_routine(0..12), vec![program.clone()], codex_routine(20..28)]
            .concat();
    let fixture = Fixture::of_responses(&json!({"budget": 5200, "summarizer": "p/m"}));

    let (sent, bounds) =
        (fixture.send(&items).messages, fixture.settings.bounds(fixture.settings.budget, None));
    let compressed = fixture.with(&items, |it| fixture.compressor.compress(it, &fixture.settings, bounds));

    assert_eq!(sent[compressed.unwrap().summary_slot.unwrap().position], program);
}
