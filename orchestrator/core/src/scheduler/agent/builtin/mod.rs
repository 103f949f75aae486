//! Describes and starts the tools that the scheduler carries out itself.

mod read_result;
mod team;

use serde_json::{Value, json};

pub use read_result::describe as describe_read_result;
pub use team::{is_inbox, state_of_member};

use super::AgentMachine;
use crate::flow::timer_due;
use crate::run::{
    Agent, BuiltinTool, Event, FrozenLibrary, Json, MemoryOp, Post, RunError, RunId, Slot, Wait,
};
use crate::scheduler::child::ChildRun;
use crate::scheduler::turn::Turn;

/// A callback's sender cannot know the step, so it posts to this node, which stands for the first slot that waits.
pub const CALLBACK_ALIAS: &str = "callback";

pub struct BuiltinContext<'a> {
    pub id: &'a RunId,
    pub agent: &'a Agent,
    pub library: &'a FrozenLibrary,
    pub peers: &'a [String],
}

/// Returns what the model is told of `tool`, and the JSON Schema of its arguments.
pub fn describe(
    tool: BuiltinTool,
    BuiltinContext { id, agent, library, peers }: &BuiltinContext,
) -> (String, Value) {
    let text = json!({"type": "string", "minLength": 1});
    let time = json!({"type": "string", "description": "A duration such as 2h, or an RFC 3339 time"});
    let timeout = json!({"type": "string", "description": "When to give up, such as 2h. Without it, never"});
    let (description, properties, required): (String, _, &[&str]) = match tool {
        BuiltinTool::Memory(tool) => return tool.describe(),
        BuiltinTool::ReadResult => return describe_read_result(),
        BuiltinTool::AskPerson => (
            "Asks a person a question, and waits for the answer.".into(),
            json!({"question": text, "timeout": timeout}),
            &["question"],
        ),
        BuiltinTool::Sleep => {
            ("Waits for a while, or until a time.".into(), json!({"until": time}), &["until"])
        }
        BuiltinTool::AwaitCallback => {
            let path = format!("/v1/runs/{id}/nodes/{CALLBACK_ALIAS}/callback");
            let description =
                format!("Waits until another system posts data to {path}, and gives that data.");
            (description, json!({"timeout": timeout}), &[])
        }
        BuiltinTool::Delegate => {
            let mut description =
                "Hands a task to a worker, and gives its answer. The worker sees only the task, so \
                say all that it needs. Several calls in one turn run in parallel. The workers:"
                    .to_owned();
            description.extend(agent.workers.iter().map(|name| library.list_item(name)));
            let worker = json!({"type": "string", "enum": agent.workers});
            (description, json!({"worker": worker, "task": text}), &["worker", "task"])
        }
        BuiltinTool::AskPeer => (
            "Asks a peer, and waits for its reply. It sees only what it is sent.".into(),
            json!({"to": {"type": "string", "enum": peers}, "text": text}),
            &["to", "text"],
        ),
        BuiltinTool::TellPeer => (
            "Sends a peer a notice, and waits for no reply. Without `to`, it goes to all of them.".into(),
            json!({"to": {"type": "string", "enum": peers}, "text": text}),
            &["text"],
        ),
        BuiltinTool::WakeMe => (
            "Sends you this text later. Until then you are free for other messages.".into(),
            json!({"at": time, "text": text}),
            &["at", "text"],
        ),
    };
    let mut schema = json!({"type": "object", "properties": properties, "required": required});
    if BuiltinTool::FOR_PEERS.contains(&tool) {
        schema["additionalProperties"] = false.into();
    }
    (description, schema)
}

impl AgentMachine {
    /// Opens `slot` with a call, a child or a wait, or ends it. The slot's result goes to the model, and so does an
    /// error from here. After a crash, this is called again for an open call, child or post.
    pub(super) fn start_builtin(
        &self,
        turn: &mut Turn,
        slot: Slot,
        tool: BuiltinTool,
        args: Json,
    ) -> Result<(), RunError> {
        let (now, text) = (turn.now, |key| args[key].as_str().unwrap_or_default().to_owned());
        let due =
            |key| args[key].as_str().map(|it| timer_due(it, now)).transpose().map_err(RunError::refused);
        let wait = |wait| Event::Waiting { slot: slot.clone(), wait };
        match tool {
            BuiltinTool::Memory(tool) => {
                self.call_memory(turn, slot, MemoryOp::Tool(tool, args.clone()), args)?
            }
            BuiltinTool::ReadResult => read_result::read(turn, slot, &self.conversation, &args)?,
            BuiltinTool::AskPerson => {
                turn.emit(wait(Wait::Question { question: text("question").into(), until: due("timeout")? }));
            }
            BuiltinTool::Sleep => turn.emit(wait(Wait::Timer { until: due("until")?.unwrap_or_default() })),
            BuiltinTool::AwaitCallback => turn.emit(wait(Wait::Callback { until: due("timeout")? })),
            BuiltinTool::Delegate => {
                let child = ChildRun::of_prompt(&self.library, &text("worker"), &text("task"))?;
                turn.start_child(slot, child, self.claim(turn))?;
            }
            BuiltinTool::AskPeer => team::post(turn, slot, Post::Request { to: text("to") }, &args["text"]),
            BuiltinTool::TellPeer => {
                let to = args["to"].as_str().map(str::to_owned);
                team::post(turn, slot, Post::Notice { to }, &args["text"]);
            }
            BuiltinTool::WakeMe => {
                team::post(turn, slot, Post::Wake { at: due("at")?.unwrap_or_default() }, &args["text"]);
            }
        }
        Ok(())
    }
}
