//! The tools of an agent's `memory.tools`.

use super::{Builtin, Request};
use crate::agent::Agent;
use crate::run::{MemoryOp, MemoryTool, RunError};
use crate::scheduler::turn::Turn;

macro_rules! builtin {
    ($tool:expr) => {
        Builtin {
            name: $tool.name(),
            is_offered: |agent| is_offered(agent, $tool),
            describe: |_| $tool.describe(),
            start: |turn, request| start(turn, request, $tool),
            spends_tokens: false,
        }
    };
}

pub const RECALL: Builtin = builtin!(MemoryTool::Recall);
pub const REMEMBER: Builtin = builtin!(MemoryTool::Remember);
pub const PROPOSE: Builtin = builtin!(MemoryTool::Propose);
pub const SCRATCHPAD: Builtin = builtin!(MemoryTool::Scratchpad);

fn is_offered(agent: &Agent, tool: MemoryTool) -> bool {
    agent.memory.as_ref().is_some_and(|memory| memory.tools.contains(&tool))
}

fn start(
    turn: &mut Turn,
    Request { machine, slot, args }: Request,
    tool: MemoryTool,
) -> Result<(), RunError> {
    machine.call_memory(turn, slot, MemoryOp::Tool(tool, args.clone()), args)
}
