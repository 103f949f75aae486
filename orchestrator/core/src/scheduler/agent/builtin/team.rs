//! A member's side of its team's bus. It posts and waits; the team decides everything else.

use serde_json::{Value, json};

use super::{Builtin, Request, Setting};
use crate::agent::Agent;
use crate::flow::Kind;
use crate::run::{AgentState, Event, Json, Outcome, Post, RunError, Signal, Slot, Wait};
use crate::scheduler::agent::{AgentMachine, refused};
use crate::scheduler::ledger::Ledger;
use crate::scheduler::turn::{Turn, free};

const INBOX: &str = "inbox";

pub const ASK_PEER: Builtin = Builtin {
    name: "ask_peer",
    is_offered: has_peers,
    describe: |setting| {
        let description = "Asks a peer, and waits for its reply. It sees only what it is sent.";
        (description.into(), parameters("to", peer(setting), &["to", "text"]))
    },
    start: |turn, request| {
        let to = request.args["to"].as_str().unwrap_or_default().to_owned();
        send(turn, request, Post::Request { to })
    },
    spends_tokens: false,
};

pub const TELL_PEER: Builtin = Builtin {
    name: "tell_peer",
    is_offered: has_peers,
    describe: |setting| {
        let description =
            "Sends a peer a notice, and waits for no reply. Without `to`, it goes to all of them.";
        (description.into(), parameters("to", peer(setting), &["text"]))
    },
    start: |turn, request| {
        let to = request.args["to"].as_str().map(str::to_owned);
        send(turn, request, Post::Notice { to })
    },
    spends_tokens: false,
};

pub const WAKE_ME: Builtin = Builtin {
    name: "wake_me",
    is_offered: has_peers,
    describe: |_| {
        let at = json!({"type": "string", "description": "A duration such as 2h, or an RFC 3339 time"});
        let description = "Sends you this text later. Until then you are free for other messages.";
        (description.into(), parameters("at", at, &["at", "text"]))
    },
    start: |turn, request| {
        let at =
            Kind::timer_due(request.args["at"].as_str().unwrap_or_default(), turn.now).map_err(refused)?;
        send(turn, request, Post::Wake { at })
    },
    spends_tokens: false,
};

fn has_peers(agent: &Agent) -> bool {
    agent.seat.as_ref().is_some_and(|seat| !seat.peers.is_empty())
}

fn peer(setting: &Setting) -> Value {
    json!({"type": "string", "enum": setting.agent.seat.as_ref().map(|seat| &seat.peers)})
}

fn parameters(name: &str, schema: Value, required: &[&str]) -> Value {
    let properties = json!({name: schema, "text": {"type": "string", "minLength": 1}});
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn send(turn: &mut Turn, request: Request, what: Post) -> Result<(), RunError> {
    post(turn, request.slot, what, &request.args["text"]);
    Ok(())
}

/// Posting again is safe, since the bus knows a post by its slot.
fn post(turn: &mut Turn, call: Slot, post: Post, text: &Value) {
    let Some(team) = turn.ledger.spec.parent.clone() else { return };
    if !turn.ledger.awaits_team(&call) {
        turn.emit(Event::Waiting { slot: call.clone(), wait: Wait::Team });
    }
    turn.tell(team.run, Signal::Post { member: team.slot, call, post, text: Json::new(text.clone()) });
}

pub fn is_inbox(slot: &Slot) -> bool {
    slot.node.starts_with(INBOX)
}

/// The state of a member that waits for its team and nothing else.
pub fn state_of_member(ledger: &Ledger, open: &[Slot]) -> Option<AgentState> {
    let state = if is_inbox(open.first()?) { AgentState::Idle } else { AgentState::Waiting };
    open.iter().all(|slot| ledger.awaits_team(slot)).then_some(state)
}

impl AgentMachine {
    /// A member's answer does not end its run. It goes to the bus, and the member waits for more.
    pub(in crate::scheduler::agent) fn reply_to_team(&self, turn: &mut Turn) {
        let slot = Slot { node: format!("{INBOX}{}", self.conversation.steps).into(), item: None };
        post(turn, slot, Post::Reply, self.conversation.answer().unwrap_or(&Value::Null));
    }

    pub(in crate::scheduler::agent) fn hear_from_team(&self, turn: &mut Turn, slot: Slot, heard: Outcome) {
        turn.end_slot(slot, free(Ok(Json::default())));
        match heard.result {
            Ok(text) if text.is_string() => {
                turn.emit(Event::MessageAdded {
                    message: Json::new(json!({"role": "user", "content": text})),
                });
            }
            _ => turn.end_run(Ok(Json::new(self.conversation.answer().cloned().unwrap_or_default()))),
        }
    }
}
