use orkas_shared::tokens::Tokens;
use serde_json::{Value, json};

use super::*;

fn read_text(text: &str) -> (Vec<LoggedConversation>, Vec<String>) {
    let (mut conversations, mut problems) = (Vec::new(), Vec::new());
    let known = read(text.as_bytes(), |found| match found {
        Ok(conversation) => conversations.push(conversation),
        Err(error) => problems.push(error.to_string()),
    });
    problems.extend(known.err());
    (conversations, problems)
}

fn conversations(records: &[Value]) -> Vec<LoggedConversation> {
    let (conversations, problems) =
        read_text(&records.iter().map(|it| format!("{it}\n")).collect::<String>());
    assert_eq!(problems, [""; 0]);
    conversations
}

/// Each request, as its messages with `|` between them, and each message as the words of its blocks.
fn requests(conversation: &LoggedConversation) -> Vec<String> {
    let word = |block: &Value| {
        ["text", "id", "content"].iter().find_map(|it| block[it].as_str()).unwrap().to_owned()
    };
    let words = |message: &Rc<str>| {
        let message: Value = serde_json::from_str(message).unwrap();
        match message["content"].as_array() {
            Some(blocks) => blocks.iter().map(word).collect::<Vec<_>>().join(" "),
            None => word(&message),
        }
    };
    let of_history = |history: &LoggedHistory| -> Vec<_> {
        let request = |call: &LoggedCall| {
            history.messages[..call.length].iter().map(words).collect::<Vec<_>>().join("|")
        };
        history.calls.iter().map(request).collect()
    };
    conversation.histories.iter().flat_map(of_history).collect()
}

fn calls(conversation: &LoggedConversation) -> impl Iterator<Item = &LoggedCall> {
    conversation.histories.iter().flat_map(|history| &history.calls)
}

fn with(mut record: Value, field: &str, value: impl Into<Value>) -> Value {
    record[field] = value.into();
    record
}

fn record(kind: &str, uuid: &str, parent: &str) -> Value {
    json!({"type": kind, "uuid": uuid, "parentUuid": Some(parent).filter(|it| !it.is_empty()), "sessionId": "s"})
}

fn user(uuid: &str, parent: &str) -> Value {
    with(record("user", uuid, parent), "message", json!({"role": "user", "content": uuid}))
}

/// The first letter of `uuid` is the id of the message.
fn answer(uuid: &str, parent: &str) -> Value {
    let message = json!({"id": &uuid[..1], "model": "m", "content": [{"type": "tool_use", "id": uuid}]});
    with(record("assistant", uuid, parent), "message", message)
}

fn result(uuid: &str, parent: &str) -> Value {
    with(
        record("user", uuid, parent),
        "message",
        json!({"content": [{"type": "tool_result", "content": uuid}]}),
    )
}

#[test]
fn claude_codes_records_become_the_requests_that_it_sent() {
    let boundary = |parent| with(record("system", "line", parent), "subtype", "compact_boundary");
    let keeping = json!({"preservedSegment": {"headUuid": "B", "anchorUuid": "sum", "tailUuid": "b"}});
    let summary = |parent| with(user("sum", parent), "isCompactSummary", true);
    let queued = json!({"type": "queued_command", "prompt": "also"});
    let opening = || vec![user("go", ""), answer("A", "go")];
    let cases = [
        (
            "parallel calls, whose results hang off different blocks",
            vec![answer("A2", "A"), result("a2", "A2"), result("a", "A"), answer("B", "a")],
            vec!["go", "go|A A2|a2 a"],
        ),
        (
            "a result between two blocks of its answer",
            vec![result("a", "A"), answer("A2", "a"), result("a2", "A2"), answer("B", "a2")],
            vec!["go", "go|A A2|a a2"],
        ),
        (
            "a result logged before its call",
            vec![result("a2", "A2"), answer("A2", "A"), answer("B", "a2")],
            vec!["go", "go|A A2|a2"],
        ),
        (
            "progress, snapshots, unknown records and a record written twice",
            vec![
                record("progress", "p", "A"),
                json!({"type": "file-history-snapshot", "messageId": "go"}),
                result("a", "p"),
                result("a", "p"),
                record("new-kind", "n", "a"),
                answer("B", "n"),
            ],
            vec!["go", "go|A|a"],
        ),
        ("a lost parent", vec![user("more", "lost"), answer("B", "more")], vec!["go", "go|A|more"]),
        (
            "words typed during a call",
            vec![
                result("a", "A"),
                with(record("attachment", "q", "a"), "attachment", queued),
                answer("B", "q"),
            ],
            vec!["go", "go|A|a also"],
        ),
        (
            "an error that Claude Code shows as an answer",
            vec![
                user("more", "A"),
                with(answer("E", "more"), "isApiErrorMessage", true),
                user("again", "E"),
                answer("B", "again"),
            ],
            vec!["go", "go|A|more again"],
        ),
        (
            "the person goes back a turn",
            vec![
                user("x", "A"),
                answer("B", "x"),
                user("y", "A"),
                answer("C", "y"),
                user("z", "C"),
                answer("D", "z"),
            ],
            vec!["go", "go|A|x", "go|A|y", "go|A|y|C|z"],
        ),
        (
            "a compaction",
            vec![boundary(""), summary("line"), user("on", "sum"), answer("B", "on")],
            vec!["go", "sum on"],
        ),
        ("a summary with no boundary", vec![summary("A"), answer("B", "sum")], vec!["go", "sum"]),
        (
            "a compaction that keeps the last step",
            vec![
                result("a", "A"),
                answer("B", "a"),
                result("b", "B"),
                with(boundary(""), "compactMetadata", keeping),
                summary("line"),
                answer("C", "b"),
                user("on", "C"),
                answer("D", "on"),
            ],
            vec!["go", "go|A|a", "sum|B|b", "sum|B|b|C|on"],
        ),
        ("parents in a circle", vec![user("x", "y"), user("y", "x"), answer("B", "y")], vec!["go", "x y"]),
    ];
    for (case, records, expected) in cases {
        assert_eq!(requests(&conversations(&[opening(), records].concat())[0]), expected, "{case}");
    }
}

#[test]
fn each_sub_agent_has_a_conversation_of_its_own() {
    for are_named in [false, true] {
        let aside = |agent: &str, record| {
            with(with(record, "isSidechain", true), "agentId", are_named.then_some(agent))
        };
        let found = conversations(&[
            user("go", ""),
            answer("A", "go"),
            aside("1", user("x", "")),
            aside("2", user("y", "")),
            aside("1", answer("X", "x")),
            aside("2", answer("Y", "y")),
            result("a", "A"),
            answer("B", "a"),
        ]);
        assert_eq!(
            found.iter().map(requests).collect::<Vec<_>>(),
            [vec!["go", "go|A|a"], vec!["x"], vec!["y"]]
        );
        assert_eq!(found[2].id.as_deref(), are_named.then_some("agent-2"));
    }
}

#[test]
fn an_answer_in_several_records_is_one_call_with_its_final_usage() {
    let block = |uuid, parent, output: u64, stop_reason: Option<&str>| {
        let mut record = answer(uuid, parent);
        record["message"]["stop_reason"] = stop_reason.into();
        record["message"]["usage"] = json!({
            "input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20,
            "cache_creation": {"ephemeral_1h_input_tokens": 15}, "output_tokens": output,
        });
        record
    };
    let found =
        conversations(&[user("go", ""), block("A", "go", 1, None), block("A2", "A", 90, Some("tool_use"))]);

    let [input, cached, cache_write, cache_write_hour, output] = [123, 100, 20, 15, 90].map(Tokens);
    let expected = Usage { input, cached, cache_write, cache_write_hour, output };
    assert_eq!(calls(&found[0]).map(|call| call.usage).collect::<Vec<_>>(), [Some(expected)]);
}

#[test]
fn codexs_records_become_its_requests_each_with_its_usage() {
    let line = |kind: &str, payload: Value| json!({"type": kind, "payload": payload});
    let said = |role: &str, text: &str| json!({"type": "message", "role": role, "content": [{"text": text}]});
    let [user, agent] =
        ["user", "assistant"].map(|role| move |text: &str| line("response_item", said(role, text)));
    let call = || line("response_item", json!({"type": "function_call", "id": "call"}));
    let output = || line("response_item", json!({"type": "function_call_output", "id": "out"}));
    let used = |input: u64| {
        let info = json!({"total_token_usage": {"input_tokens": input * input}, "last_token_usage": {"input_tokens": input}});
        line("event_msg", json!({"type": "token_count", "info": info}))
    };
    let replacement = json!({"message": "", "replacement_history": [said("user", "sum")]});
    let cases = [
        (
            "usage after the answer, and repeated at the next turn",
            vec![
                user("go"),
                call(),
                used(1),
                output(),
                agent("A"),
                used(2),
                user("on"),
                used(2),
                agent("B"),
                used(3),
            ],
            vec![("go", 1), ("go|call|out", 2), ("go|call|out|A|on", 3)],
        ),
        (
            "usage before the answer",
            vec![user("go"), used(1), call(), output(), used(2), agent("A")],
            vec![("go", 1), ("go|call|out", 2)],
        ),
        (
            "usage after the results",
            vec![user("go"), call(), output(), used(1), agent("A"), used(2)],
            vec![("go", 1), ("go|call|out", 2)],
        ),
        (
            "a compaction, whose own call is billed",
            vec![
                user("go"),
                agent("A"),
                used(1),
                used(2),
                line("compacted", replacement),
                agent("B"),
                used(3),
            ],
            vec![("go", 1), ("go|A", 2), ("sum", 3)],
        ),
        (
            "a compaction of an older release",
            vec![
                user("go"),
                agent("A"),
                used(1),
                line("compacted", json!({"message": "sum"})),
                agent("B"),
                used(2),
            ],
            vec![("go", 1), ("go|sum", 2)],
        ),
        (
            "a fork that copied an answer without its usage",
            vec![
                line("session_meta", json!({"id": "child", "forked_from_id": "parent"})),
                user("go"),
                agent("A"),
                user("on"),
                agent("B"),
                used(1),
            ],
            vec![("go|A|on", 1)],
        ),
        (
            "a turn that is rolled back",
            vec![
                user("go"),
                agent("A"),
                used(1),
                user("x"),
                agent("B"),
                used(2),
                user("<turn_aborted>"),
                line("event_msg", json!({"type": "thread_rolled_back", "num_turns": 1})),
                user("y"),
                agent("C"),
                used(3),
            ],
            vec![("go", 1), ("go|A|x", 2), ("go|A|y", 3)],
        ),
    ];
    for (case, records, expected) in cases {
        let found = conversations(&records);
        let requests = requests(&found[0]);
        let inputs = calls(&found[0]).map(|call| call.usage.unwrap().input.0);
        assert_eq!(requests.iter().map(String::as_str).zip(inputs).collect::<Vec<_>>(), expected, "{case}");
    }
}

#[test]
fn a_body_is_read_in_its_own_api() {
    let hello = json!([{"role": "user", "content": "Hi"}]);
    for (body, api) in [
        (json!({"model": "gpt-5", "max_tokens": 9, "messages": hello}), LoggedApi::Chat),
        (json!({"model": "claude-haiku-4-5", "max_tokens": 9, "messages": hello}), LoggedApi::Messages),
        (json!({"system": "Be brief.", "messages": hello}), LoggedApi::Messages),
        (json!([{"role": "user", "content": [{"type": "tool_result"}]}]), LoggedApi::Messages),
        (json!({"model": "gpt-5", "input": hello}), LoggedApi::Responses),
        (json!({"model": "gpt-5", "input": "Hi"}), LoggedApi::Responses),
        (json!([hello[0], {"type": "function_call", "call_id": "c"}]), LoggedApi::Responses),
    ] {
        assert_eq!(conversations(std::slice::from_ref(&body))[0].api, api, "{body}");
    }
}

#[test]
fn a_damaged_line_is_named_and_the_rest_is_read() {
    let (go, answered) = (user("go", ""), answer("A", "go"));
    let half_a_character = go.to_string().replace(r#""content":"go""#, r#""content":"go \ud83d""#);
    for (text, expected) in [
        (format!("{go}\n{answered}\n{{\"type\":\"us"), vec!["line 3: it is cut short"]),
        (format!("{{\"type\":\"us\n{go}\n{answered}\n"), vec!["line 1: it is cut short"]),
        (format!("{go}\r\n\r\n\0\0\r\n{answered}\r\n"), vec!["line 3: it is not valid JSON at column 1"]),
        (
            format!("{go}\n{{\"type\":\"user\"}}\n{answered}"),
            vec!["line 2: the record needs a `message` with `content`"],
        ),
        (format!("[\n{go},\n{answered}\n]"), vec![]),
        (format!("{half_a_character}\n{answered}"), vec![]),
    ] {
        let (found, problems) = read_text(&text);
        assert_eq!(problems, expected, "{text}");
        assert_eq!(calls(&found[0]).map(|call| call.length).collect::<Vec<_>>(), [1], "{text}");
    }
}
