//! What known agents write into a history, as data. To teach compression another client, add its rows here.
//!
//! Text that matches no row is the person's, and stays.

/// What a piece of text that a client wrote means for the rest of the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextKind {
    /// It carries words that the person typed.
    Person,
    /// It stays in force. Of identical copies, only the last is kept.
    Standing,
    /// It gives a count that changes, so it is in force until the same words come with other figures.
    Counter,
    /// It is in force until the next notice of this kind.
    Latest(&'static str),
    /// It reports something once, as a tool's result does.
    Report,
}

use TextKind::{Latest, Person, Report, Standing};

/// The start and end of a text, and its kind. With an empty end, the text runs to the end of its part.
pub type Shape = (&'static str, &'static str, TextKind);

/// Claude Code and opencode wrap most of their notices in this element, in user messages and after results.
pub const REMINDER: (&str, &str) = ("<system-reminder>", "</system-reminder>");

/// Texts in user and system messages, and inside reminders.
pub const SHAPES: &[Shape] = &[
    // Claude Code
    ("The user sent a new message while you were working", "", Person),
    ("The user sent the following message", "", Person),
    ("Base directory for this skill:", "", Standing),
    ("This session is being continued from", "", Standing),
    ("Stop hook feedback:", "", Standing),
    ("<teammate-message", "</teammate-message>", Standing),
    ("<task-notification>", "</task-notification>", Report),
    ("Read the output file to retrieve the result:", "\n", Report),
    ("Full transcript available at:", "\n", Report),
    ("<local-command-caveat>", "</local-command-caveat>", Report),
    ("<local-command-stdout>", "</local-command-stdout>", Report),
    ("<local-command-stderr>", "</local-command-stderr>", Report),
    ("<bash-stdout>", "</bash-stdout>", Report),
    ("<bash-stderr>", "</bash-stderr>", Report),
    ("<ide_opened_file>", "</ide_opened_file>", Report),
    ("<new-diagnostics>", "</new-diagnostics>", Report),
    // Codex
    ("# AGENTS.md instructions", "</INSTRUCTIONS>", Standing),
    ("<user_instructions>", "</user_instructions>", Standing),
    ("<environment_context>", "</environment_context>", Standing),
    ("<skill>", "</skill>", Standing),
    ("<turn_aborted>", "</turn_aborted>", Standing),
    ("Another language model started to solve this problem", "", Standing),
    ("<collaboration_mode>", "</collaboration_mode>", Latest("collaboration mode")),
    ("<permissions instructions>", "</permissions instructions>", Latest("permissions")),
    ("<subagent_notification>", "</subagent_notification>", Report),
    // opencode
    ("Called the Read tool with the following input:", "\n", Report),
    ("<path>", "</content>", Report),
    ("Attached image(s) from tool result:", "\n", Report),
    ("Attached media from tool result:", "\n", Report),
    ("Summarize the task tool output above", "\n", Standing),
    // Gemini CLI
    ("<session_context>", "</session_context>", Standing),
    ("<state_snapshot>", "</state_snapshot>", Standing),
    ("<hook_context>", "</hook_context>", Standing),
    ("Here is the user's editor context as a JSON object", "\n```\n", Latest("editor")),
    // OpenHands and mini-swe-agent
    ("Please continue working on the task on whatever approach", "", Standing),
    ("Please always provide EXACTLY ONE action", "", Report),
    // Agents that call tools in plain text
    ("OBSERVATION:\n", "", Report),
    ("EXECUTION RESULT of [", "", Report),
    ("<returncode>", "", Report),
    ("The last command <command>", "", Report),
    ("Your command ran successfully and did not produce any output", "\n", Report),
    ("<observation>", "</observation>", Report),
    ("<tool_response>", "</tool_response>", Report),
    ("<tool_result>", "</tool_result>", Report),
    ("<function_results>", "</function_results>", Report),
];

/// A person could start with these too, so they count only in a reminder or a system message.
pub const NOTICE_SHAPES: &[Shape] = &[
    ("The task tools haven't been used recently", "", Latest("task reminder")),
    ("The TodoWrite tool hasn't been used recently", "", Latest("task reminder")),
    ("Your todo list has changed", "", Latest("task reminder")),
    ("<total_tokens>", "</total_tokens>", Latest("tokens left")),
    ("Result of calling the ", "", Report),
];

/// Claude Code's notice that a file changed on disk starts with the file's path, and then has one of these.
pub const FILE_CHANGED: &[&str] =
    &[" was modified, either by the user or by a linter", " changed on disk since"];

/// A client may join several notices into one text. If it has one of these words, all of it stays.
pub const INSTRUCTION_PHRASES: &[&str] =
    &["lan mode", "Auto Mode", "skills are available", "deferred tools", "Contents of ", "The user sent "];

/// These open a result if they answer an action. They are in lower case.
pub const OBSERVATION_OPENINGS: &[&str] = &[
    "observation:\n",
    "<output",
    "<result",
    "tool result:",
    "tool output:",
    "execution result:",
    "exitcode: ",
    "[tool",
];

/// A person may answer a block of code with these, or with JSON. So they open a result only after an action that
/// cannot be an example, or where the step before was answered by an observation.
pub const LOOSE_OBSERVATION_OPENINGS: &[&str] = &["observation:", "exit code", "diff --git "];

/// A `name` on a user message that has one of these in it is a person's, whatever it ends with.
pub const PERSON_NAMES: &[&str] = &["user", "human", "customer", "proxy", "admin"];

/// A `name` on a user message that ends with one of these is another agent's. They are in lower case.
pub const AGENT_NAME_ENDINGS: &[&str] = &[
    "agent",
    "_bot",
    "assistant",
    "surfer",
    "browser",
    "terminal",
    "executor",
    "coder",
    "searcher",
    "search",
    "scraper",
    "retriever",
    "worker",
    "critic",
    "planner",
    "writer",
    "generator",
    "tool",
];

/// Results that open with one of these carry the person's own answer.
pub const ANSWER_OPENINGS: &[&str] = &[
    "Your questions have been answered",
    "User has answered your questions",
    "The user doesn't want to proceed with this tool use",
    "The user doesn't want to take this action",
    "The user rejected permission",
    "Error: The user rejected permission",
    "Plan rejected. User feedback",
];

/// What a call of one of the clients' own tools means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolKind {
    /// Its result is the person's answer.
    AsksPerson,
    /// It is in force until the same call is made again.
    Loads,
    /// It is in force until the next call of this kind.
    Replaces(&'static str),
    /// It adds one task to a list, and its result has the task's number.
    CreatesTask,
    UpdatesTask,
}

pub const PLAN: &str = "plan";

pub const TOOLS: &[(&[&str], ToolKind)] = &[
    (&["AskUserQuestion", "request_user_input", "question", "ask_user"], ToolKind::AsksPerson),
    (&["Skill", "skill", "activate_skill"], ToolKind::Loads),
    (&["TodoWrite", "update_plan", "todowrite", "write_todos"], ToolKind::Replaces("todo list")),
    (&["ExitPlanMode", "plan_exit", "exit_plan_mode"], ToolKind::Replaces(PLAN)),
    (&["EnterPlanMode", "plan_enter", "enter_plan_mode"], ToolKind::Replaces("plan mode")),
    (&["create_goal"], ToolKind::Replaces("goal")),
    (&["TaskCreate"], ToolKind::CreatesTask),
    (&["TaskUpdate"], ToolKind::UpdatesTask),
];

/// How the trail names a sub-agent whose report came in a user message.
pub const SUB_AGENT: &str = "a sub-agent's report";
/// The results of these are reports from sub-agents.
pub const DELEGATING_TOOLS: &[&str] =
    &[SUB_AGENT, "Agent", "Task", "task", "wait_agent", "delegate_to_agent"];

/// Reading one of these files loads a skill or a project's notes. Codex has no other way to load a skill.
pub const INSTRUCTION_FILES: &[&str] = &["SKILL.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md"];

/// Codex's plan mode writes its plan in this element.
pub const PLAN_ELEMENT: &str = "<proposed_plan>";

/// An agent's own text is its plan if one of its first lines starts with one of these.
pub const PLAN_OPENINGS: &[&str] = &["Initial plan:", "New plan:", "Plan:", "# Plan", "## Plan"];

/// After opencode has compacted, this question and the summary that answers it stand for all earlier turns.
pub const SUMMARY_QUESTION: &str = "What did we do so far?";

/// Near the start of the last message, each of these asks the model to summarize the history.
pub const SUMMARY_REQUESTS: &[&str] = &[
    "Your task is to create a detailed summary of",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "Create a new anchored summary from the conversation history",
    "Provide a detailed prompt for continuing our conversation",
    "First, reason in your scratchpad. Then, generate the",
    "Critically evaluate the <state_snapshot> you just generated",
];

/// Arguments that say how a tool runs, and not what it does.
pub const INCIDENTAL_ARGUMENTS: &[&str] = &[
    "workdir",
    "timeout",
    "timeout_ms",
    "yield_time_ms",
    "max_output_tokens",
    "sandbox_permissions",
    "prefix_rule",
    "login",
    "tty",
    "replace_all",
    "output_mode",
    "activeForm",
    "security_risk",
];

/// The names under which editing tools take the text to replace, and the text to put there.
pub const EDIT_ARGUMENTS: &[(&str, &str)] =
    &[("old_string", "new_string"), ("oldString", "newString"), ("old_str", "new_str")];
