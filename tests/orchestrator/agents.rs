//! Agents, through a real gateway, with a scripted model and faults from a seed.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::tools_examples::example;
use crate::harness::chat::{self, calling, saying};
use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::*;

struct Fixture {
    model: Provider,
    tool: Provider,
    gateway: Gateway,
}

impl Fixture {
    async fn new() -> Self {
        let (model, tool) = (Provider::start().await, Provider::echo().await);
        let setup = Setup::to(&[&model]).route("retry: {max: 0}").route("breaker: {failures: 1000}");
        Self { gateway: setup.start().await, model, tool }
    }

    /// With the agent `helper`, which has these keys besides its model.
    fn project(&self, keys: &str) -> Project {
        let agents = format!("agents: {{helper: {{model: gpt-4o, {keys}}}}}");
        Project::with_tools(&self.tool, &agents).gateway(&self.gateway)
    }

    fn last_shown(&self) -> String {
        let messages = self.model.last_call().json()["messages"].take();
        messages.as_array().unwrap().last().unwrap()["content"].as_str().unwrap().to_owned()
    }
}

async fn begin(daemon: &Daemon, prompt: &str) -> String {
    let answer = daemon.post("/v1/runs", json!({"agent": "helper", "inputs": {"prompt": prompt}})).await;
    assert_eq!(answer.status, 201, "{}", answer.text());
    answer.json()["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_agent_waits_through_a_crash_and_its_state_and_conversation_are_shown() {
    let fixture = Fixture::new().await;
    let mut daemon = fixture.project("tools: [echo], waits: [person, callback]").serve().await;
    fixture.model.script([
        calling(&[("echo", json!({"n": 1}))]),
        calling(&[("ask_person", json!({"question": "Which colour?"})), ("await_callback", json!({}))]),
        saying("Red it is."),
    ]);
    let run = daemon.project.orkas("start --agent helper --prompt Paint").await.printed();
    assert_eq!(daemon.reaches(&run, "waiting").await["agent"]["state"], "waiting");
    daemon.crash().await;

    let shown = daemon.project.orkas(&format!("show {run}")).await.printed();
    for expected in ["state waiting, 2 steps", r#"result    echo: {"n":1}"#, "step2[0]: Which colour?"] {
        assert!(shown.contains(expected), "{shown}");
    }
    daemon.project.orkas(&format!("answer {run} Red")).await.printed();
    daemon.post(&format!("/v1/runs/{run}/nodes/callback/callback"), r#""dry""#).await.ok();

    let ended = daemon.reaches(&run, "succeeded").await;
    assert_eq!((&ended["output"], &ended["agent"]["steps"]), (&json!("Red it is."), &json!(3)));
    assert_eq!(ended["agent"]["messages"][4]["content"], r#"{"by":"local","data":"Red"}"#);
    assert_eq!(fixture.last_shown(), "dry");
}

#[tokio::test]
async fn orkas_run_leaves_a_question_open_and_resumes_with_its_answer() {
    let fixture = Fixture::new().await;
    let project = fixture.project("waits: [person]");
    fixture.model.script([calling(&[("ask_person", json!({"question": "Which colour?"}))]), saying("Done.")]);

    let asked = project.orkas("run --agent helper --prompt Paint").await.error_output();
    let hint = asked.lines().last().unwrap().trim().strip_prefix("orkas ").unwrap();
    let resume = hint.replace('\'', "").replace("TEXT", "Red");

    assert_eq!(project.orkas(&resume).await.printed(), "Done.");
    assert!(fixture.last_shown().contains("Red"));
}

#[tokio::test]
async fn a_bad_request_for_an_agent_is_refused_with_its_cause() {
    let daemon = Fixture::new().await.project("tools: [wipe]").serve().await;
    for (agent, expected) in [("helpr", "did you mean"), ("helper", "not granted")] {
        let answer = daemon.post("/v1/runs", json!({"agent": agent, "inputs": {"prompt": "Go"}})).await;
        assert!(answer.status == 400 && answer.text().contains(expected), "{}", answer.text());
    }
    assert_eq!(daemon.get("/v1/agents").await.ok().json()["agents"][0]["name"], "helper");
    daemon.project.write("orkas.yaml", "agents:\n  helper:\n    model: m\n    tools: [ghost]");
    assert!(
        daemon.project.orkas("check").await.error_output().contains("orkas.yaml:4: agents.helper.tools[0]")
    );
}

#[tokio::test]
async fn a_write_that_is_not_idempotent_is_not_retried_and_its_error_goes_to_the_model() {
    let fixture = Fixture::new().await;
    let tools = json!({"send": {"http": {"url": fixture.tool.url}, "idempotent": false}});
    let config = json!({"tools": tools, "agents": {"helper": {"model": "gpt-4o", "tools": ["send"]}}});
    let daemon = Project::new(config).gateway(&fixture.gateway).serve().await;
    fixture.model.script([calling(&[("send", json!({}))]), saying("It failed.")]);
    fixture.tool.always(Reply::error(500, "full"));

    daemon.reaches(&begin(&daemon, "Go").await, "succeeded").await;

    assert!(fixture.last_shown().starts_with(r#"{"status":"error""#));
    assert_eq!(fixture.tool.calls().len(), 1);
}

#[tokio::test]
async fn the_watchdog_hangs_up_on_a_stuck_call_and_makes_it_again_under_its_key() {
    let fixture = Fixture::new().await;
    let daemon = fixture.project("tools: [echo], watchdog: 2s").serve().await;
    fixture.model.answer_with(|call| match call.json()["messages"][1].is_null() {
        true => calling(&[("echo", json!({}))]),
        false => saying("Done."),
    });
    fixture.tool.script([Reply::silence()]);

    daemon.reaches(&begin(&daemon, "Go").await, "succeeded").await;

    fixture.tool.has_seen_hang_ups(1).await;
    let calls = fixture.tool.calls();
    assert_eq!(calls[0].header("idempotency-key"), calls[1].header("idempotency-key"));
    daemon.logs("the watchdog restarts a stuck step").await;
}

/// A scripted model that looks up three pieces of its task, retrying as needed, and then replies with the task.
fn look_up_task(request: &Value) -> Reply {
    let messages = request["messages"].as_array().unwrap();
    let count = |of: fn(&Value) -> usize| messages.iter().map(of).sum::<usize>();
    let asked = count(|message| message["tool_calls"].as_array().map_or(0, Vec::len));
    if asked != count(|message| usize::from(message["role"] == "tool")) {
        return Reply::error(400, "a call has no result");
    }
    let task = messages[0]["content"].as_str().unwrap();
    let wanted = (0..3).map(|piece| json!({"task": task, "piece": piece}));
    let is_missing =
        |args: &Value| messages.iter().all(|one| one["content"].as_str() != Some(&args.to_string()));
    let calls: Vec<_> = wanted.filter(is_missing).map(|args| ("lookup", args)).collect();
    if calls.is_empty() { saying(task) } else { calling(&calls) }
}

#[tokio::test]
async fn agents_finish_through_timeouts_429s_malformed_output_and_kills() {
    for seed in 0..std::env::var("ORKAS_SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let fixture = Fixture::new().await;
        let seeded_rng = |stream: u64| Mutex::new(fastrand::Rng::with_seed(seed * 3 + stream));
        let (for_model, for_tool, for_kills) = (seeded_rng(0), seeded_rng(1), seeded_rng(2));
        let busy = || Reply::error(429, "rate_limit_exceeded").header("retry-after", 0);
        fixture.model.answer_with(move |call| match for_model.lock().u8(..12) {
            0 => busy(),
            1 => Reply::json(200, chat::completion("", chat::usage(1, 1))),
            2 => calling(&[("lookup", json!("{cut sho")), ("ghost", json!({}))]),
            _ => look_up_task(&call.json()),
        });
        fixture.tool.answer_with(move |call| match for_tool.lock().u8(..16) {
            0 => Reply::silence(),
            1 => busy(),
            2 => Reply::json(200, "{\"cut"),
            3 => Reply::error(503, "down"),
            _ => Reply::json(200, call.json()),
        });
        let lookup = json!({"http": {"url": fixture.tool.url}, "domain": "read_only", "timeout": "1s"});
        let helper = json!({"model": "gpt-4o", "tools": ["lookup"], "retry": {"max": 6, "backoff": "10ms"}, "escalate": {"after": 20}});
        let config = json!({"tools": {"lookup": lookup}, "agents": {"helper": helper}});
        let mut daemon = Project::new(config).gateway(&fixture.gateway).serve().await;

        let mut runs = Vec::new();
        for task in 0..9 {
            runs.push(begin(&daemon, &format!("task {task}")).await);
            if task % 3 == 2 {
                let calls = task * 3 - for_kills.lock().usize(..4);
                fixture.tool.has_had_calls(calls).await;
                daemon.crash().await;
            }
        }
        for (task, run) in runs.iter().enumerate() {
            assert_eq!(daemon.reaches(run, "succeeded").await["output"], format!("task {task}"));
        }
        let mut bodies_by_key = HashMap::<_, HashSet<_>>::new();
        for call in fixture.tool.calls().into_iter().filter(|call| !call.body.is_empty()) {
            let key = call.header("idempotency-key").unwrap().to_owned();
            bodies_by_key.entry(key).or_default().insert(call.body);
        }
        assert!(bodies_by_key.values().all(|bodies| bodies.len() == 1));
    }
}

#[tokio::test]
async fn the_example_lead_hands_out_work_and_its_scribe_writes_only_once_approved() {
    let fixture = Fixture::new().await;
    let daemon = example("agents").gateway(&fixture.gateway).serve().await;
    let delegate = |worker, task| calling(&[("delegate", json!({"worker": worker, "task": task}))]);
    fixture.model.script([
        delegate("researcher", "Who may write?"),
        calling(&[("find_lines", json!({"text": "tools: [add_note]"}))]),
        saying("The scribe."),
        delegate("scribe", "Note it."),
        calling(&[("add_note", json!({"text": "The scribe may write."}))]),
        saying("Saved."),
        saying("The scribe; it is noted."),
    ]);
    let run = daemon.project.orkas("start --agent editor --prompt Who?").await.printed();

    daemon.reaches(&run, "waiting").await;
    assert!(
        fixture.model.calls()[2].json()["messages"][3]["content"]
            .as_str()
            .unwrap()
            .contains(":    tools: [add_note]")
    );
    assert!(
        daemon.project.orkas(&format!("answer {run} no")).await.error_output().contains("waits for no text")
    );
    assert!(!daemon.project.path("notes.txt").exists());
    daemon.project.orkas(&format!("approve {run}")).await.printed();

    assert_eq!(daemon.reaches(&run, "succeeded").await["output"], "The scribe; it is noted.");
    assert_eq!(std::fs::read_to_string(daemon.project.path("notes.txt")).unwrap(), "The scribe may write.\n");
    fixture.gateway.usage(&format!("?task={run}"), 7).await;
}

#[tokio::test]
async fn a_write_that_got_no_answer_keeps_its_key_when_the_model_asks_for_it_again() {
    let fixture = Fixture::new().await;
    let send = || ("send", json!({"to": "ann"}));
    fixture.model.script([
        calling(&[send()]),
        calling(&[send(), send()]),
        calling(&[send()]),
        saying("Sent."),
    ]);
    fixture.tool.script([504, 504, 409].map(|status| Reply::error(status, "it may have gone out")));

    fixture.project("tools: [send]").orkas("run --agent helper --prompt Go").await.printed();

    let calls = fixture.tool.calls();
    let keys: Vec<_> = calls.iter().map(|call| call.header("idempotency-key").unwrap()).collect();
    let under_the_first = keys.iter().filter(|key| **key == keys[0]).count();
    assert_eq!((keys.len(), under_the_first, HashSet::<_>::from_iter(&keys).len()), (6, 4, 3), "{keys:?}");
}
