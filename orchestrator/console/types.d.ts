// The API's shapes, for the type check alone. `/openapi.json` describes them in full.

type Child = Node | string | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;
type Role = "viewer" | "runner" | "approver" | "admin";
type Caller = { name: string; roles: Role[]; scopes: string[] | null };

/** What a page is given. `signal` aborts when the person leaves it. */
type Visit = { path: string[]; query: URLSearchParams; signal: AbortSignal };

type Usage = { input_tokens: number; output_tokens: number; nano_usd: number };
type Failure = { kind: string; cause: string };
type Span = { started_at: number | null; ended_at: number | null };
type Wait = {
  for: string;
  attempt?: number;
  args?: unknown;
  question?: string;
  cause?: string;
  until?: number | null;
  run?: string;
};
type Envelope = { form?: string; from?: string | null; to?: string | null; cause?: number | null };
type Action = Envelope & {
  kind: string;
  tool?: string;
  domain?: string;
  model?: string;
  run?: string;
  items?: number;
};

type NodeView = Span & {
  status: string;
  action?: Action;
  wait?: Wait;
  answered_by?: string;
  attempts: number;
  usage: Usage;
  input: unknown;
  output: unknown;
  error: Failure | null;
  items?: Record<string, NodeView>;
};

type FlowNode = Record<string, unknown> & { needs?: string[]; on_failure?: { run?: string } };
type Flow = { nodes: Record<string, FlowNode> };
type Spec = {
  work: { kind: string; flow?: Flow; text?: string };
  inputs: { prompt?: unknown; messages?: Message[] } | null;
  memory?: { scope: string | null };
  budget: { tokens: number | null };
};
type Schema = { type?: string | string[]; enum?: unknown[]; default?: unknown; description?: string };
type ToolCall = { function?: { name?: string; arguments?: string } };
type Message = { role: string; name?: string; content?: unknown; tool_calls?: ToolCall[] };

type RunSummary = {
  id: string;
  name: string;
  status: string;
  caller: string;
  scope?: string | null;
  parent: string | null;
  started_at: number;
  ended_at: number | null;
  usage: Usage;
};

type Run = RunSummary & {
  trace_id: string;
  exported_by?: string;
  seq: number;
  inputs: unknown;
  output: unknown;
  error: Failure | null;
  nodes: Record<string, NodeView>;
  agent?: { state: string; steps: number; messages: Message[] };
};

/** A node, or one item of it. Only those with `needs` are drawn in the graph. */
type Slot = { name: string; node: NodeView; needs?: string[]; written?: FlowNode };
type Asking = {
  run: string;
  name: string;
  caller?: string;
  scope?: string | null;
  node: string;
  started_at: number | null;
  wait: Wait;
  action?: Action | null;
  input: unknown;
};
type Erased = { runs: number; open_runs: number; values: number; audit_entries: number };
type Point = { x: number; y: number };

type MemoryItem = {
  id: string;
  kind: string;
  text: string;
  at: string;
  role?: string;
  name?: string;
  topic?: string;
  session?: string;
  sources: string[];
  superseded_by?: string;
  uses: number;
  score?: number;
};
type MemoryDetail = {
  item: MemoryItem;
  sources: MemoryItem[];
  derived_from: MemoryItem[];
  history: MemoryItem[];
};
type Version = { name: string; version: number; kind: string; at: number; by: string; text: string | null };
type Proposal = {
  id: string;
  scope: string;
  name: string;
  kind: string;
  at: number;
  caller: string;
  run?: string;
  replaces: number | null;
  text: string | null;
};

type Totals = {
  requests: number;
  input_tokens: number;
  output_tokens: number;
  cached_tokens: number;
  cost_usd: number;
  unpriced_requests: number;
};
type UsageRow = Totals & { day: string; model: string; key: string | null };
type Sample = Record<string, string> & { value: number };
type GatewayReport = Record<"by_day" | "by_key", Totals & { rows: UsageRow[] }> &
  Record<"savings" | "removed_tokens" | "budgets" | "breakers" | "attempts", Sample[]> & { since: string };

interface JSON {
  rawJSON(text: string): unknown;
}
