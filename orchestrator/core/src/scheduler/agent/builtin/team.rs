//! A member's side of its team's bus. The member posts and waits, and the team decides everything else.

use serde_json::{Value, json};

use crate::run::{AgentState, Event, Json, Outcome, Post, Signal, Slot, Wait};
use crate::scheduler::agent::AgentMachine;
use crate::scheduler::state::RunState;
use crate::scheduler::turn::{Turn, free};

const INBOX: &str = "inbox";

/// Posting again is safe, since the bus recognises a post by its slot.
pub fn post(turn: &mut Turn, call: Slot, post: Post, text: &Value) {
    let Some(team) = turn.state.spec.parent.clone() else { return };
    if !turn.state.slots.awaits_team(&call) {
        turn.emit(Event::Waiting { slot: call.clone(), wait: Wait::Team });
    }
    turn.send_signal(team.run, Signal::Post { member: team.slot, call, post, text: Json::new(text.clone()) });
}

pub fn is_inbox(slot: &Slot) -> bool {
    slot.node.starts_with(INBOX)
}

/// Returns the state of a member that waits for its team and nothing else.
pub fn state_of_member(run: &RunState, open: &[Slot]) -> Option<AgentState> {
    let state = if is_inbox(open.first()?) { AgentState::Idle } else { AgentState::Waiting };
    open.iter().all(|slot| run.slots.awaits_team(slot)).then_some(state)
}

impl AgentMachine {
    /// A member's answer does not end its run. It goes to the bus, and the member waits for more.
    pub(in crate::scheduler::agent) fn reply_to_team(&self, turn: &mut Turn) {
        let slot = Slot::node(format!("{INBOX}{}", self.conversation.steps));
        post(turn, slot, Post::Reply, self.conversation.answer().unwrap_or(&Value::Null));
    }

    pub(in crate::scheduler::agent) fn on_team_message(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        turn.end_slot(slot, free(Ok(Json::default())));
        match outcome.result {
            Ok(text) if text.is_string() => {
                let message = Json::new(json!({"role": "user", "content": text}));
                turn.emit(Event::MessageAdded { message, is_limit_warning: false });
            }
            _ => turn.end_run(Ok(Json::new(self.conversation.answer().cloned().unwrap_or_default()))),
        }
    }
}
