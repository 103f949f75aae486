//! A lead hands a task to a worker: a child run with its own conversation and a share of the budget.

use serde_json::{Value, json};

use super::{Builtin, Request, Setting};
use crate::flow::FrozenLibrary;
use crate::run::RunError;
use crate::scheduler::agent::child_run;
use crate::scheduler::turn::Turn;

pub const DELEGATE: Builtin = Builtin {
    name: "delegate",
    is_offered: |agent| !agent.workers.is_empty(),
    describe,
    start,
    spends_tokens: true,
};

fn describe(setting: &Setting) -> (String, Value) {
    let mut description =
        "Hands a task to a worker, and gives its answer. The worker sees only the task, so \
        say all that it needs. Several calls in one turn run in parallel. The workers:"
            .to_owned();
    for name in &setting.agent.workers {
        let about =
            FrozenLibrary(setting.library).agent(name).map(|worker| worker.description).unwrap_or_default();
        description += &if about.is_empty() { format!("\n- {name}") } else { format!("\n- {name}: {about}") };
    }
    let properties = json!({
        "worker": {"type": "string", "enum": setting.agent.workers},
        "task": {"type": "string", "minLength": 1},
    });
    (description, json!({"type": "object", "properties": properties, "required": ["worker", "task"]}))
}

fn start(turn: &mut Turn, Request { machine, slot, args }: Request) -> Result<(), RunError> {
    let (worker, task) = (args["worker"].as_str().unwrap_or_default(), json!({"prompt": args["task"]}));
    let child = child_run(&machine.library, worker, task, machine.claim(turn))?;
    turn.start_child(slot, child)
}
