//! `orkas-gateway replay`.

use tempfile::TempDir;

use crate::harness::binary::{self, Exit};
use crate::harness::chat::{self, agent_history};
use crate::harness::*;

async fn replay(content: impl AsRef<[u8]>, flags: &[&str]) -> Exit {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("runs.json"), content).unwrap();
    let mut command = binary::command("orkas-gateway");
    binary::finish(command.args(["replay", "runs.json"]).args(flags).current_dir(&folder)).await
}

async fn total(content: &str) -> Value {
    let exit = replay(content, &["--budget", "3000", "--json"]).await;
    assert!(exit.success, "{}", exit.stderr);
    serde_json::from_str::<Value>(&exit.stdout).unwrap()["total"].take()
}

#[tokio::test]
async fn a_replay_predicts_what_the_gateway_sends() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {budget: 3000}").start().await;
    let (mut tokens_in, mut tokens_sent) = (0, 0);
    for turns in 0..40 {
        let answer = gateway.chat(agent_history(turns)).await.ok();
        tokens_in += answer.number("x-orkas-tokens-in");
        tokens_sent += answer.number("x-orkas-tokens-sent");
    }

    let total = total(&agent_history(40).to_string()).await;

    assert_eq!(
        [&total["requests"], &total["tokens_in"], &total["tokens_sent"]],
        [40, tokens_in, tokens_sent]
    );
    assert!(total["cost_sent"].as_f64() < total["cost_in"].as_f64(), "{total}");
    let printed = replay(agent_history(40).to_string(), &["--budget", "3000", "--requests"]).await.printed();
    let foretold = printed.lines().map(|body| serde_json::from_str::<Value>(body).unwrap());
    assert!(foretold.eq(provider.calls().iter().map(|call| call.json())));
}

#[tokio::test]
async fn a_transcript_reads_the_same_however_it_was_saved() {
    // A bare list names no model, and so has no price.
    let body = json!({"messages": agent_history(15)["messages"]});
    let messages = &body["messages"];
    let one_a_line: String =
        messages.as_array().unwrap().iter().map(|message| format!("{message}\n")).collect();
    let (once, twice) = (total(&body.to_string()).await, total(&format!("{body}\n{body}\n")).await);
    assert_eq!((&once["conversations"], &twice["conversations"]), (&json!(1), &json!(2)));

    for text in [messages.to_string(), format!("\u{feff}{body:#}").replace('\n', "\r\n"), one_a_line] {
        assert_eq!(total(&text).await, once);
    }
    for text in [format!("\u{feff}{body}\r\n\r\n{messages}"), format!("[{body}, {messages}]")] {
        assert_eq!(total(&text).await, twice);
    }
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_cause() {
    for (content, cause) in [
        (Vec::new(), "no transcript"),
        (b"\xff\xfe[\0]\0".into(), "UTF-8"),
        ("{\n  \"messages\": [".into(), "line 2: it is cut short"),
        ("\n\n{\"turns\": []}".into(), "line 3: expected a list of messages"),
        (r#"[{"role": "Human", "content": "Hi"}]"#.into(), "message 1 needs a `role`"),
    ] {
        let Exit { success, stderr, .. } = replay(content, &[]).await;
        assert!(!success && stderr.contains("runs.json") && stderr.contains(cause), "{stderr}");
    }
}

#[tokio::test]
async fn the_table_has_a_row_for_each_file_and_a_total() {
    let profile = binary::workspace().join("config/classic.yaml");

    let table = replay(agent_history(5).to_string(), &["--config", profile.to_str().unwrap()]).await.stdout;

    let rows: Vec<_> =
        table.lines().filter(|row| row.contains("100.0%")).filter_map(|row| row.rsplit(' ').next()).collect();
    assert_eq!(rows, ["runs.json", "Total"], "{table}");
}

#[tokio::test]
async fn one_conversation_is_shown_before_and_after() {
    let file = format!("{}\n{}", chat::hello(), chat::with(agent_history(20), "id", "night-shift"));

    let shown = replay(&file, &["--budget", "3000", "--show", "night-shift"]).await.stdout;

    let (before, after) = shown.split_once("=== After").unwrap();
    assert!(before.contains(r#""shelf":"A0-24""#) && !after.contains(r#""shelf":"A0-24""#), "{after}");
    assert!(after.contains("Earlier steps of yours were removed"));
    assert_eq!(replay(&file, &["--budget", "3000", "--show", "2"]).await.stdout, shown);
    assert_eq!(replay(&file, &["--budget", "3000", "--show"]).await.stdout, shown);
    assert!(replay(&file, &["--show", "3"]).await.stderr.contains("there are 2"));
}

async fn replay_folder(files: &[(&str, Vec<u8>)], flags: &[&str]) -> Exit {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    binary::finish(binary::command("orkas-gateway").arg("replay").arg(folder.path()).args(flags)).await
}

async fn folder_total(files: &[(&str, Vec<u8>)], flags: &[&str]) -> Value {
    let printed = replay_folder(files, &[flags, &["--json"]].concat()).await.printed();
    serde_json::from_str::<Value>(&printed).unwrap()["total"].take()
}

/// A log of Claude Code with a call for each minute, cached input and newly cached input. Each reads a file.
fn claude_log(name: &str, model: &str, calls: &[(u32, u64, u64)]) -> Vec<u8> {
    let mut records = vec![json!({"type": "user", "message": {"role": "user", "content": "Tidy the shop."}})];
    for (turn, (minute, cached, written)) in calls.iter().enumerate() {
        let id = format!("{name}-{turn}");
        let usage = json!({
            "cache_read_input_tokens": cached, "cache_creation_input_tokens": written, "output_tokens": 1000,
        });
        let call =
            json!({"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": format!("{id}.py")}});
        let text: String = (0..100).map(|line| format!("price_{turn}_{line} = {line}\n")).collect();
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": text});
        records.push(json!({
            "type": "assistant", "timestamp": format!("2026-03-01T10:{minute:02}:00Z"),
            "message": {"id": id, "model": model, "content": [call], "usage": usage},
        }));
        records.push(json!({"type": "user", "message": {"role": "user", "content": [result]}}));
    }
    records.iter().map(|record| format!("{record}\n")).collect::<String>().into()
}

const SONNET: &str = "claude-sonnet-4-5";

#[tokio::test]
async fn the_bill_is_the_logged_usage_at_the_models_price() {
    let log = claude_log("a", SONNET, &[(0, 0, 20_000), (1, 20_000, 1000), (30, 0, 22_000)]);

    let total = folder_total(&[("a.jsonl", log.clone())], &[]).await;

    // For a million tokens, a cache read is $0.30, a cache write $3.75 and output $15.
    let bill = json!({
        "cache_reads": 0.006, "new_input": 0.0825, "expired_caches": 0.07875, "other_cache_misses": 0.0,
        "output": 0.045,
    });
    assert_eq!([&total["bill_in"], &total["bill_sent"]], [&bill, &bill]);
    assert_eq!([&total["usd_in"], &total["usd_sent"]], [0.21225, 0.21225]);
    let text = replay_folder(&[("a.jsonl", log)], &[]).await.printed();
    assert!(text.contains("$0.21") && text.contains("Replayed with the coding profile"), "{text}");
}

#[tokio::test]
async fn a_model_with_no_price_is_named_and_gets_none() {
    let files = [("a.jsonl", claude_log("a", "home-made", &[(0, 0, 20_000)]))];

    let (total, text) = (folder_total(&files, &[]).await, replay_folder(&files, &[]).await.printed());

    assert_eq!([&total["usd_in"], &total["unpriced"]], [&Value::Null, &json!({"home-made": 1})]);
    assert!(text.contains("home-made has no price") && !text.contains('$'), "{text}");
}

#[tokio::test]
async fn what_a_client_does_not_log_counts_toward_the_budget() {
    let replayed = async |unlogged: u64| {
        let calls: Vec<_> = (0..30).map(|turn| (turn, unlogged + 1000 * u64::from(turn), 1000)).collect();
        folder_total(&[("a.jsonl", claude_log("a", SONNET, &calls))], &["--budget", "40000"]).await
    };

    let (few_tools, many_tools) = (replayed(0).await, replayed(20_000).await);

    assert_eq!(few_tools["tokens_sent"], few_tools["tokens_in"]);
    let tokens = |total: &Value, field: &str| total[field].as_u64().unwrap();
    assert_eq!(tokens(&many_tools, "tokens_in") - tokens(&few_tools, "tokens_in"), 30 * 20_000);
    assert!(tokens(&many_tools, "tokens_sent") < tokens(&many_tools, "tokens_in"), "{many_tools}");
}

#[tokio::test]
async fn a_folder_gives_each_call_once_and_goes_on_past_a_bad_log() {
    let calls = [(0, 0, 20_000), (1, 20_000, 1000), (2, 21_000, 1000)];
    let half_written = [claude_log("b", SONNET, &calls[..1]), br#"{"type":"assist"#.into()].concat();
    let files = [
        ("shop/first.jsonl", claude_log("a", SONNET, &calls[..2])),
        ("shop/resumed.jsonl", claude_log("a", SONNET, &calls)),
        ("shop/first/subagents/agent-1.jsonl", claude_log("helper", SONNET, &calls[..1])),
        ("shop/first/subagents/agent-1.meta.json", br#"{"agentType":"Explore"}"#.into()),
        ("shop/first/tool-results/1.json", chat::hello().to_string().into()),
        ("shop/memory/MEMORY.md", "# Notes".into()),
        ("bar/garbled.jsonl", "not a log".into()),
        ("bar/half.jsonl", half_written),
    ];

    let Exit { success, stdout, stderr } = replay_folder(&files, &["--json"]).await;

    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        [&report["total"]["requests"], &report["total"]["repeated_requests"], &report["problems"]],
        [5, 2, 2]
    );
    assert!(
        success && stderr.contains("garbled.jsonl: line 1") && stderr.contains("half.jsonl: line 4"),
        "{stderr}"
    );
    assert!(replay_folder(&files[3..6], &[]).await.error_output().contains("found no conversation"));
}

/// A log of Codex with one call for each turn.
fn codex_log(session: Value, turns: u64) -> Vec<u8> {
    let mut records = vec![("session_meta", session), ("turn_context", json!({"model": "gpt-5"}))];
    for turn in 1..=turns {
        let usage = |calls| json!({"input_tokens": 10_000 * calls, "output_tokens": 100 * calls});
        let info = json!({"total_token_usage": usage(turn), "last_token_usage": usage(1)});
        records.push(("response_item", json!({"type": "message", "role": "user", "content": "Go on."})));
        records.push(("response_item", json!({"type": "message", "role": "assistant", "content": "Done."})));
        records.push(("event_msg", json!({"type": "token_count", "info": info})));
    }
    let line = |(kind, payload): &(&str, Value)| format!("{}\n", json!({"type": kind, "payload": payload}));
    records.iter().map(line).collect::<String>().into()
}

/// A Zstandard frame of one block that is stored as it is.
fn zstandard(content: &[u8]) -> Vec<u8> {
    let block_header = ((content.len() as u32) << 3 | 1).to_le_bytes();
    [&[0x28, 0xB5, 0x2F, 0xFD, 0, 0x50], &block_header[..3], content].concat()
}

#[tokio::test]
async fn a_fork_of_a_codex_session_is_billed_for_its_own_calls() {
    let files = [
        ("2026/03/01/rollout-a.jsonl.zst", zstandard(&codex_log(json!({"id": "a"}), 2))),
        ("2026/03/09/rollout-b.jsonl", codex_log(json!({"id": "b", "forked_from_id": "a"}), 3)),
        ("2026/03/09/rollout-c.jsonl", codex_log(json!({"id": "c"}), 1)),
    ];

    let total = folder_total(&files, &[]).await;

    assert_eq!([&total["conversations"], &total["requests"], &total["repeated_requests"]], [3, 4, 2]);
    // For a million tokens, input is $1.25 and output $10.
    assert_eq!(total["usd_in"], 0.054);
}

#[tokio::test]
async fn a_profile_replays_as_its_file_does() {
    let (runs, file) = (agent_history(150).to_string(), binary::workspace().join("config/classic.yaml"));
    let requests = async |flags: &[&str]| replay(&runs, &[flags, &["--requests"]].concat()).await.printed();

    let by_name = requests(&["--profile", "classic"]).await;

    assert!(by_name == requests(&["--config", file.to_str().unwrap()]).await);
    assert!(by_name != requests(&["--profile", "coding"]).await);
}
