//! The random runs of the simulation, and the scripted tools and models that answer their calls.

use fastrand::Rng;
use orkas_core::flow::check_agent;
use orkas_core::flow::testing::{checked, in_context};
use orkas_core::run::{Effect, EffectRequest, Grant, ModelCall, RunError, RunErrorKind, RunId, RunSpec};
use orkas_core::scheduler::testing::{assert_paired, calling, saying};
use serde_json::{Map, Value, json};

pub const CONCURRENCY: usize = 3;
pub const BUDGET_TOKENS: u64 = 100_000;

const AGENTS: &str = "agents: {a: {model: agent, tools: [echo, send], workers: [w], max_steps: 99, watchdog: 5s}, \
    w: {model: agent, tools: [echo, send], max_steps: 99, watchdog: 5s}}";

/// Returns an agent with workers, or a flow that runs others. Its result does not depend on the order of events.
pub fn random_spec(random: &mut Rng, id: &RunId) -> RunSpec {
    let (work, inputs) = if random.u8(..8) == 0 {
        (in_context(&[AGENTS], |context| check_agent("a", context)), json!({"prompt": "Go."}))
    } else {
        let leaf = random_flow(random, "leaf", 1, None).to_string();
        let middle = random_flow(random, "middle", 2, Some("leaf")).to_string();
        let mut top = random_flow(random, "top", 5, Some("middle"));
        top["budget"] = json!({"tokens": BUDGET_TOKENS});
        (checked(&top.to_string(), &[&leaf, &middle]), Value::Null)
    };
    work.unwrap().spec(id, inputs, Grant::default(), "ann").unwrap()
}

fn random_flow(random: &mut Rng, name: &str, size: usize, child: Option<&str>) -> Value {
    let (mut nodes, mut output) = (Map::new(), Vec::new());
    for at in 0..size {
        let needs: Vec<_> =
            (0..random.usize(..=at.min(2))).map(|_| format!("n{}", random.usize(..at))).collect();
        let seen: Vec<_> = needs.iter().map(|need| format!("{{{{ nodes.{need}.output }}}}")).collect();
        let args = |fail: u32| json!({"at": at, "seen": seen, "fail": fail});
        let mut node = match (random.u8(..12), child) {
            (0, _) => json!({"tool": "echo", "args": args(2), "retry": {"max": 2}}),
            (1, _) => json!({"tool": "echo", "args": args(1)}),
            (2, _) => json!({"tool": "echo", "args": args(u32::MAX), "on_failure": "continue"}),
            (3, _) => {
                let other = format!("other{at}");
                nodes.insert(other.clone(), json!({"tool": "echo", "args": args(random.u32(..2))}));
                json!({"tool": "echo", "args": args(u32::MAX * random.u32(..2)), "on_failure": {"run": other}})
            }
            (4, _) => json!({"approval": "ok?"}),
            (5, _) => json!({"timer": "1s"}),
            (6 | 7, _) => json!({"model": "m", "prompt": seen.concat()}),
            (8 | 9, _) => json!({"tool": "send", "args": args(0)}),
            (_, Some(child)) => json!({"flow": child, "retry": {"max": random.u8(..2)}}),
            (_, None) => json!({"tool": "echo", "args": args(0)}),
        };
        node["needs"] = needs.into();
        node["when"] = (random.u8(..8) > 0).into();
        if random.u8(..5) == 0 {
            node["map"] = json!([1, 2]);
        }
        nodes.insert(format!("n{at}"), node);
        output.push(format!("{{{{ [nodes.n{at}.status, nodes.n{at}.output] }}}}"));
    }
    json!({"name": name, "concurrency": CONCURRENCY, "nodes": nodes, "output": output})
}

/// A tool returns its arguments, but fails its first `fail` attempts. Like a real tool that is not idempotent,
/// `send` is not repeated after an interruption, and its reply can be lost. The calls of agents also fail at random.
pub fn respond(request: &EffectRequest, random: &mut Rng) -> Result<Value, RunError> {
    let error = |kind| Err(RunError::new(kind, "it broke"));
    match (&request.effect, random.u8(..20)) {
        (Effect::Tool { tool, .. }, _) if tool == "send" && request.again => error(RunErrorKind::Uncertain),
        (Effect::Tool { args, .. }, _) if args["fail"].as_u64() >= Some(request.attempt.into()) => {
            error(RunErrorKind::Unavailable)
        }
        (Effect::Tool { tool, .. }, 0) if tool == "send" => error(RunErrorKind::Uncertain),
        (Effect::Tool { tool, args, .. }, 0..2) if tool == "echo" && args["task"].is_string() => {
            error(RunErrorKind::TimedOut)
        }
        (Effect::Tool { args, .. }, 2) if args["task"].is_string() => error(RunErrorKind::Failed),
        (Effect::Tool { args, .. }, _) => Ok(Value::clone(args)),
        (Effect::Model(call), _) if call.model == "m" => Ok(json!({"content": call.messages[0]["content"]})),
        (Effect::Model(_), 0) => error(RunErrorKind::Unavailable),
        (Effect::Model(_), 1) => Ok(json!({"content": null})),
        (Effect::Model(_), 2) => {
            Ok(json!({"tool_calls": [{"function": {"name": "echo", "arguments": "{\"ta"}}, 3]}))
        }
        (Effect::Model(call), _) => Ok(agent_reply(call)),
        (Effect::Memory(_), _) => unreachable!("no simulated run uses memory"),
    }
}

/// Calls a tool for each piece of the task that has no result yet, and answers once all have one.
fn agent_reply(call: &ModelCall) -> Value {
    assert_paired(&call.messages);
    let task = call.messages[0]["content"].as_str().unwrap();
    let results = call.messages.iter().filter(|message| message["role"] == "tool");
    let seen: String = results.map(|result| result["content"].as_str().unwrap()).collect();
    let tools: &[&str] =
        if task == "Go." { &["echo", "send", "delegate", "delegate"] } else { &["echo", "send"] };
    let pieces = tools.iter().enumerate().map(|(at, tool)| (*tool, format!("<{task}{at}>")));
    let missing = pieces.filter(|(_, piece)| !seen.contains(piece));
    let calls: Vec<_> = missing.map(|(tool, piece)| (tool, json!({"worker": "w", "task": piece}))).collect();
    if calls.is_empty() { saying(&format!("Did {task}")) } else { calling(&calls) }
}
