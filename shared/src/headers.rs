//! The `x-orkas-*` header names. Clients depend on them, so they never change.

/// Every header of ours starts with this, and none is sent to a provider.
pub const PREFIX: &str = "x-orkas-";

pub const TASK: &str = "x-orkas-task";
pub const TASK_BUDGET: &str = "x-orkas-task-budget";
pub const TASK_BUDGET_USD: &str = "x-orkas-task-budget-usd";
pub const CONTEXT_BUDGET: &str = "x-orkas-context-budget";
pub const OUTPUT_BUDGET: &str = "x-orkas-output-budget";
/// In a request, this names a memory scope. In the reply, it gives the outcome of the recall.
pub const MEMORY: &str = "x-orkas-memory";

pub const REQUEST_ID: &str = "x-orkas-request-id";
pub const TARGET: &str = "x-orkas-target";
pub const DEPLOYMENT: &str = "x-orkas-deployment";
pub const CANARY: &str = "x-orkas-canary";
pub const ATTEMPTS: &str = "x-orkas-attempts";
pub const TOKENS_IN: &str = "x-orkas-tokens-in";
pub const TOKENS_SENT: &str = "x-orkas-tokens-sent";
pub const COST_USD: &str = "x-orkas-cost-usd";
pub const SKIPPED: &str = "x-orkas-skipped";
pub const OMITTED: &str = "x-orkas-omitted";
pub const COMPRESSION: &str = "x-orkas-compression";
pub const INTERRUPTED: &str = "x-orkas-interrupted";

/// The orchestrator sets this to the id of the run that answers a chat completion.
pub const RUN: &str = "x-orkas-run";

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The prefix of an idempotency key that Orkas made for its own retries, which come within seconds or not at all.
pub const RETRY_KEY_PREFIX: &str = "orkas-retry-";
