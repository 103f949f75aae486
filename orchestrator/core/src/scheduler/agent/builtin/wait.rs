//! Suspends the run for a person, a timer or a callback. It then holds no memory, for as long as it takes.

use serde_json::{Value, json};

use super::{Builtin, Request};
use crate::agent::Awaited;
use crate::flow::Kind;
use crate::run::{Event, Millis, RunError, Slot, Wait};
use crate::scheduler::agent::refused;
use crate::scheduler::turn::Turn;

const CALLBACK_ALIAS: &str = "callback";

pub const ASK_PERSON: Builtin = Builtin {
    name: "ask_person",
    is_offered: |agent| agent.waits.contains(&Awaited::Person),
    describe: |_| {
        let properties = json!({"question": {"type": "string", "minLength": 1}, "timeout": timeout()});
        ("Asks a person a question, and waits for the answer.".into(), object(properties, &["question"]))
    },
    start: |turn, request| {
        let question = request.args["question"].as_str().unwrap_or_default().to_owned().into();
        let until = due(turn, &request.args["timeout"])?;
        suspend(turn, request, Wait::Question { question, until })
    },
    spends_tokens: false,
};

pub const SLEEP: Builtin = Builtin {
    name: "sleep",
    is_offered: |agent| agent.waits.contains(&Awaited::Timer),
    describe: |_| {
        let until = json!({"type": "string", "description": "A duration such as 2h, or an RFC 3339 time"});
        ("Waits for a while, or until a time.".into(), object(json!({"until": until}), &["until"]))
    },
    start: |turn, request| {
        let until = due(turn, &request.args["until"])?.unwrap_or_default();
        suspend(turn, request, Wait::Timer { until })
    },
    spends_tokens: false,
};

pub const AWAIT_CALLBACK: Builtin = Builtin {
    name: "await_callback",
    is_offered: |agent| agent.waits.contains(&Awaited::Callback),
    describe: |setting| {
        let path = format!("/v1/runs/{}/nodes/{CALLBACK_ALIAS}/callback", setting.id);
        let description = format!("Waits until another system posts data to {path}, and gives that data.");
        (description, object(json!({"timeout": timeout()}), &[]))
    },
    start: |turn, request| {
        let until = due(turn, &request.args["timeout"])?;
        suspend(turn, request, Wait::Callback { until })
    },
    spends_tokens: false,
};

pub fn is_callback_alias(slot: &Slot) -> bool {
    &*slot.node == CALLBACK_ALIAS
}

fn timeout() -> Value {
    json!({"type": "string", "description": "When to give up, such as 2h. Without it, never"})
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

fn due(turn: &Turn, time: &Value) -> Result<Option<Millis>, RunError> {
    time.as_str().map(|time| Kind::timer_due(time, turn.now).map_err(refused)).transpose()
}

fn suspend(turn: &mut Turn, request: Request, wait: Wait) -> Result<(), RunError> {
    turn.emit(Event::Waiting { slot: request.slot, wait });
    Ok(())
}
