//! Tools that the core itself carries out. Each kind has a file here, and a place in [`ALL`].

mod delegate;
mod memory;
mod read_result;
mod team;
mod wait;

use serde_json::Value;

pub use read_result::{READ as READ_RESULT, describe as describe_read_result};
pub use team::{is_inbox, state_of_member};
pub use wait::is_callback_alias;

use super::AgentMachine;
use crate::agent::Agent;
use crate::run::{Json, RunError, RunId, Slot};
use crate::scheduler::turn::Turn;

const ALL: &[&Builtin] = &[
    &wait::ASK_PERSON, //
    &memory::RECALL,
    &memory::REMEMBER,
    &memory::PROPOSE,
    &memory::SCRATCHPAD,
    &wait::SLEEP,
    &wait::AWAIT_CALLBACK,
    &delegate::DELEGATE,
    &team::ASK_PEER,
    &team::TELL_PEER,
    &team::WAKE_ME,
];

pub struct Builtin {
    pub name: &'static str,
    pub is_offered: fn(&Agent) -> bool,
    /// What the model is told, and the JSON Schema that the arguments are checked against.
    pub describe: fn(&Setting) -> (String, Value),
    /// Opens the slot (a call, a child or a wait) or ends it. The slot's output or error goes to the model,
    /// and so does an error from here. A call or a child is started again after a crash.
    pub start: fn(&mut Turn, Request) -> Result<(), RunError>,
    /// It takes a share of the budget.
    pub spends_tokens: bool,
}

pub struct Setting<'a> {
    pub id: &'a RunId,
    pub agent: &'a Agent,
    pub library: &'a Json,
}

pub struct Request<'a> {
    pub machine: &'a AgentMachine,
    pub slot: Slot,
    pub args: Json,
}

pub fn offered_to(agent: &Agent) -> impl Iterator<Item = &'static Builtin> {
    ALL.iter().copied().filter(|builtin| (builtin.is_offered)(agent))
}

pub fn names(agent: &Agent) -> impl Iterator<Item = &'static str> {
    offered_to(agent).map(|builtin| builtin.name)
}
