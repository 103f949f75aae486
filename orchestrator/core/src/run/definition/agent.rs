//! An agent as people write it. Runs store it in this shape, so fields can only be added.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::flow::BudgetDefinition;
use super::{Debate, Peers, Retry};
use crate::run::{DEFAULT_PAGE_BYTES, MemoryTool, READ_RESULT, Scope};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// The description that a lead or a peer sees.
    pub description: String,
    pub model: String,
    pub instructions: String,
    /// Tool names, or prefixes that end in `*`. A frozen agent has only names.
    pub tools: Vec<String>,
    /// `NAME` or `NAME@VERSION`, offered as a tool called `NAME`.
    pub skills: Vec<String>,
    /// Agents that this one may hand tasks to.
    pub workers: Vec<String>,
    pub waits: BTreeSet<WaitKind>,
    /// Tools and skills that a person approves at each call.
    pub approve: BTreeSet<String>,
    pub memory: Option<AgentMemory>,
    pub max_steps: NonZeroU32,
    pub budget: Option<BudgetDefinition>,
    /// The limit on the total time during which a call or a child is in flight.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub model_timeout: Duration,
    /// How long calls may make no progress. The default depends on the tools, and is filled in when the agent is
    /// frozen.
    #[serde(with = "humantime_serde")]
    pub watchdog: Option<Duration>,
    pub retry: Retry,
    pub escalate: Escalation,
    /// The limit on the length of one reply.
    pub max_tokens: Option<NonZeroU64>,
    /// Accepts text that was truncated at `max_tokens`, which is otherwise an error.
    pub allow_truncated: bool,
    /// A longer result of a tool reaches the model one page at a time.
    pub page_bytes: usize,
    /// Other fields of the chat request, such as `temperature`.
    pub settings: Map<String, Value>,
    /// An agent with `peers` or `debate` is a team, and has no model of its own.
    pub peers: Option<Peers>,
    pub debate: Option<Debate>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentMemory {
    /// It is nested under the run's scope, if the run has one.
    pub scope: Option<Scope>,
    pub tools: BTreeSet<MemoryTool>,
    /// Whether the user's message and the answer are recorded as turns.
    pub record: Option<bool>,
    pub k: Option<usize>,
    pub budget: Option<u64>,
}

impl Default for AgentMemory {
    fn default() -> Self {
        let tools = [MemoryTool::Recall, MemoryTool::Remember].into();
        Self { scope: None, tools, record: None, k: None, budget: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Person,
    Timer,
    Callback,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Escalation {
    /// The agent escalates once one tool has failed in this many steps in a row.
    pub after: NonZeroU32,
    pub to: EscalationTarget,
    /// How long a person has to answer, here and in `approve`.
    #[serde(with = "humantime_serde")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EscalationTarget {
    /// The run pauses.
    Person,
    /// The run fails.
    Caller,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            description: String::new(),
            model: String::new(),
            instructions: String::new(),
            tools: Vec::new(),
            skills: Vec::new(),
            workers: Vec::new(),
            waits: BTreeSet::new(),
            approve: BTreeSet::new(),
            memory: None,
            max_steps: const { NonZeroU32::new(20).unwrap() },
            budget: None,
            timeout: Duration::from_secs(3600),
            model_timeout: Duration::from_secs(120),
            watchdog: None,
            retry: Retry { max: 2, backoff: Duration::from_millis(25) },
            escalate: Escalation::default(),
            max_tokens: None,
            allow_truncated: false,
            page_bytes: DEFAULT_PAGE_BYTES,
            settings: Map::new(),
            peers: None,
            debate: None,
        }
    }
}

impl Default for Escalation {
    fn default() -> Self {
        Self { after: const { NonZeroU32::new(3).unwrap() }, to: EscalationTarget::Person, timeout: None }
    }
}

impl Agent {
    /// Returns each skill's name as a tool, and its reference.
    pub fn skills(&self) -> impl Iterator<Item = (&str, &str)> {
        self.skills.iter().map(|skill| (skill.split('@').next().unwrap_or_default(), skill.as_str()))
    }

    /// Returns the built-in tools that the agent starts with, in the order in which its model sees them.
    pub fn builtin_tools(&self, has_peers: bool) -> impl Iterator<Item = BuiltinTool> {
        let wait = |kind, tool| self.waits.contains(&kind).then_some(tool);
        let memory = self.memory.iter().flat_map(|memory| &memory.tools).copied().map(BuiltinTool::Memory);
        (wait(WaitKind::Person, BuiltinTool::AskPerson).into_iter().chain(memory))
            .chain(wait(WaitKind::Timer, BuiltinTool::Sleep))
            .chain(wait(WaitKind::Callback, BuiltinTool::AwaitCallback))
            .chain((!self.workers.is_empty()).then_some(BuiltinTool::Delegate))
            .chain(BuiltinTool::FOR_PEERS.into_iter().filter(move |_| has_peers))
    }
}

/// A tool that the scheduler carries out itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BuiltinTool {
    AskPerson,
    Memory(MemoryTool),
    Sleep,
    AwaitCallback,
    Delegate,
    AskPeer,
    TellPeer,
    WakeMe,
    ReadResult,
}

impl BuiltinTool {
    pub const FOR_PEERS: [Self; 3] = [Self::AskPeer, Self::TellPeer, Self::WakeMe];

    pub fn name(self) -> &'static str {
        match self {
            Self::AskPerson => "ask_person",
            Self::Memory(tool) => tool.name(),
            Self::Sleep => "sleep",
            Self::AwaitCallback => "await_callback",
            Self::Delegate => "delegate",
            Self::AskPeer => "ask_peer",
            Self::TellPeer => "tell_peer",
            Self::WakeMe => "wake_me",
            Self::ReadResult => READ_RESULT,
        }
    }
}
