// Written by scripts/generate_sdk.py from the OpenAPI document. Do not edit.

import type { CallOptions, TailOptions, Upload, WatchOptions } from "./index.js";

/** The body of every response whose status is 400 or above. */
export interface Refusal {
  error: ErrorInfo;
}

/** What went wrong. `code` is stable, and `message` is a sentence for people. */
export interface ErrorInfo {
  code: string;
  message: string;
}

/** A fact as the event tail delivers it. `data` holds the fields of its kind. */
export interface Event {
  seq: number;
  instanceId: string;
  kind: string;
  atUnixMs: number | null;
  moteId: string | null;
  name: string | null;
  data: { [key: string]: unknown };
}

/** Text that a running step emitted. */
export interface Delta {
  instanceId: string;
  moteId: string | null;
  kind: "narration" | "token";
  text: string;
  attempt?: number;
  offset?: number;
}

/** What a client sends. It may send another once the answer to this one has come. */
export interface AgentMessage {
  message: string;
  sessionId?: string | null;
  key?: string | null;
}

export interface StartedFrame {
  type: "started";
  instanceId: string;
  sessionId: string;
}

/** An attempt at a tool began. A retry has the same `moteId`. */
export interface ToolCallFrame {
  type: "tool_call";
  moteId: string;
  name: string;
  arguments: Preview | null;
}

/** A stored value, for display. What JSON lacks (bytes, NaN, dates) is written as text. */
export interface Preview {
  ref: string;
  encoding: "bytes" | "json" | "text";
  value: unknown;
  truncated?: boolean;
  erased?: boolean;
}

export interface ToolResultFrame {
  type: "tool_result";
  moteId: string;
  name: string;
  ok: boolean;
  result: Preview | null;
  error: string | null;
}

/** Reasoning along the way. It is not the answer. Its fields are those of a token. */
export interface NarrationFrame {
  type: "narration";
  text: string;
  moteId: string | null;
  attempt: number;
  offset: number;
}

/** A piece of the answer as it is written. */
export interface TokenFrame {
  type: "token";
  text: string;
  moteId: string | null;
  attempt: number;
  offset: number;
}

/** The run ended or paused. A run that failed ends like this too. */
export interface DoneFrame {
  type: "done";
  instanceId: string;
  messageId: string;
  sessionId: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  answer: unknown;
  error: RunFailure | null;
  pause: RunPause | null;
  stepCount: number;
  durationMs: number | null;
  usage: UsageTotals;
  models: ModelUsage[];
  proposedWrites: ProposedWrite[];
  chainLinks: ChainLink[];
  sources: Source[];
}

export interface RunFailure {
  reasonClass: string | null;
  errorType: string | null;
  message: string | null;
  moteId: string | null;
  stepName: string | null;
}

export interface RunPause {
  reason: string;
  detail: string | null;
  moteId: string | null;
  stepName: string | null;
  approvalId: string | null;
  needsConnections: boolean;
}

/** Sums over model calls. They are lower bounds where some calls reported nothing. */
export interface UsageTotals {
  calls: number;
  inputTokens: number | null;
  outputTokens: number | null;
  cachedTokens: number | null;
  costUsd: number | null;
  callsWithoutTokens: number;
  callsWithoutCost: number;
  costEstimated?: boolean;
}

/** The calls that share a provider, a model and a role. */
export interface ModelUsage {
  calls: number;
  inputTokens: number | null;
  outputTokens: number | null;
  cachedTokens: number | null;
  costUsd: number | null;
  callsWithoutTokens: number;
  callsWithoutCost: number;
  costEstimated?: boolean;
  provider: string | null;
  model: string | null;
  role: string | null;
}

/** A write that was recorded and not made. */
export interface ProposedWrite {
  moteId: string | null;
  kind: string;
  target: string | null;
  operation: string;
  arguments: Preview | null;
  via: string | null;
  seq: number;
}

/** A follow-up agent that a run considered, and how it ended if it was started. */
export interface ChainLink {
  agent: string;
  depth: number;
  via: string | null;
  status: string;
  reason: string | null;
  answer: string | null;
  error: string | null;
  durationMs: number | null;
  moteId: string | null;
}

/** Something that an answer cites. */
export interface Source {
  title: string;
  quote: string | null;
  url: string | null;
}

/** The message could not be run. */
export interface ErrorFrame {
  type: "error";
  error: ErrorInfo;
}

/** A page of runs, newest first. */
export interface RunList {
  runs: RunSummary[];
  hasMore: boolean;
  headSeq: number;
}

/** A run as it appears in a list. */
export interface RunSummary {
  instanceId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  mode: "durable" | "imported" | "recorded";
  registeredSeq: number;
  registeredUnixMs: number;
  endedUnixMs: number | null;
  lastSeq: number;
  factCount: number;
  session: string | null;
  tags: string[];
  sourceRun: string | null;
  parentRun: string | null;
  family: string;
  erased: boolean;
  usage: RunUsage | null;
  inputBrief: string | null;
  answerBrief: string | null;
  waitingFor: string | null;
  waitingUntilUnixMs: number | null;
}

/** Sums over the model calls that reported them. null means that none did. */
export interface RunUsage {
  calls: number;
  inputTokens: number | null;
  outputTokens: number | null;
  cachedTokens: number | null;
  costUsd: number | null;
  callsWithoutTokens: number;
  callsWithoutCost: number;
}

/** One run: its summary, and its arguments, result, error or pause. */
export interface RunDetail {
  instanceId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  mode: "durable" | "imported" | "recorded";
  registeredSeq: number;
  registeredUnixMs: number;
  endedUnixMs: number | null;
  lastSeq: number;
  factCount: number;
  session: string | null;
  tags: string[];
  sourceRun: string | null;
  parentRun: string | null;
  family: string;
  erased: boolean;
  usage: RunUsage | null;
  inputBrief: string | null;
  answerBrief: string | null;
  waitingFor: string | null;
  waitingUntilUnixMs: number | null;
  args: unknown;
  argsRef: string | null;
  key: string | null;
  app: string | null;
  limits: Limits;
  resultRef: string | null;
  resultEncoding: "bytes" | "json" | "text" | null;
  error: RunFailure | null;
  pause: RunPause | null;
  cancelRequested: boolean;
  waits: RunWait[];
  stepCount: number;
  digest: string;
  head: string;
}

/** Reaching one of these pauses a run. `kickbacks` overrides each step's own limit. */
export interface Limits {
  tokens?: number | null;
  costUsd?: number | null;
  kickbacks?: number | null;
}

/** One thing that a run waits for. */
export interface RunWait {
  kind: string;
  moteId: string | null;
  subject: string | null;
  untilUnixMs: number | null;
}

/** A run's steps and the edges between them, as they stood at `currentSeq`. */
export interface Projection {
  instanceId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  mode: "durable" | "imported" | "recorded" | null;
  currentSeq: number;
  digest: string;
  resultRef: string | null;
  pauseReason: string | null;
  sourceRun: string | null;
  startedUnixMs: number | null;
  endedUnixMs: number | null;
  erased: boolean;
  unknownKinds: string[];
  moteCount: number;
  motes: Mote[];
  kickbacks: Return[];
}

/** A step. */
export interface Mote {
  moteId: string;
  name: string;
  state: "abandoned" | "committed" | "failed" | "in_doubt" | "interrupted" | "running" | "skipped" | "waiting";
  ndClass: "effect" | "nondet" | "pure" | "read";
  kind: string;
  agent: string | null;
  inside: string | null;
  parents: Edge[];
  attempt: number;
  inputRef: string | null;
  resultRef: string | null;
  resultEncoding: "bytes" | "json" | "text" | null;
  proposedSeq: number;
  committedSeq: number | null;
  startedUnixMs: number | null;
  endedUnixMs: number | null;
  reusedFrom: string | null;
  why: string | null;
  errorType: string | null;
  edited?: boolean;
}

/** A link to a step that this one depends on, for its data or only for its order. */
export interface Edge {
  parentId: string;
  edgeKind: "control" | "data";
}

/** A kickback with the steps that it joins. A step is null where no fact names one. */
export interface Return {
  seq: number;
  sender: string;
  to: string;
  count: number;
  accepted: boolean;
  senderId: string | null;
  returnedId: string | null;
  redoneId: string | null;
}

/** A run as an account for people to read. `renderRecord` turns it into Markdown. */
export interface Record {
  instanceId: string;
  name: string;
  startedUnixMs: number | null;
  endedUnixMs: number | null;
  outcome: "cancelled" | "failed" | "finished" | null;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running" | null;
  error: string | null;
  usage: UsageTotals;
  modelCalls: ModelCall[];
  tools: ToolCount[];
  lines: RecordLine[];
  steps: RecordStep[];
}

export interface ModelCall {
  model: string | null;
  provider: string | null;
  role: string | null;
  inputTokens: number | null;
  outputTokens: number | null;
  cachedTokens: number | null;
  costUsd: number | null;
}

export interface ToolCount {
  name: string;
  count: number;
  failed: number;
  targets: string[];
}

export interface RecordLine {
  kind: string;
  text: string;
  seq: number;
}

/** The part of a `Record` that covers every execution of the steps with one name. */
export interface RecordStep {
  name: string;
  runs: StepRun[];
}

/** One execution of a step in a `Record`. */
export interface StepRun {
  call: number;
  number: number;
  moteId: string;
  agent: string | null;
  inside: string | null;
  kickbacks: Kickback[];
  outcome: "abandoned" | "committed" | "edited" | "failed" | "in_doubt" | "reused" | "skipped" | null;
  latest: boolean;
  startedUnixMs: number | null;
  endedUnixMs: number | null;
  durationMs: number | null;
  said: string | null;
  modelCalls: ModelCall[];
  tools: ToolCount[];
  lines: RecordLine[];
}

/** One time that a step sent work back to another. */
export interface Kickback {
  sender: string;
  to: string;
  reason: string | null;
  count: number;
  limit: number | null;
  accepted: boolean;
  seq: number;
}

/** A run's steps as a tree of timed spans, listed depth first. */
export interface Trace {
  instanceId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  currentSeq: number;
  startedUnixMs: number | null;
  durationMs: number | null;
  usage: UsageTotals;
  spans: Span[];
}

/** A step with all its attempts. Fields at their default are left out of the JSON. */
export interface Span {
  moteId: string;
  name: string;
  kind: string;
  state: "abandoned" | "committed" | "failed" | "in_doubt" | "interrupted" | "running" | "skipped" | "waiting";
  depth: number;
  parentId?: string | null;
  agent?: string | null;
  startedUnixMs?: number | null;
  durationMs?: number | null;
  model?: string | null;
  usage?: UsageTotals | null;
  attempts?: number;
  reused?: boolean;
  hasOutput?: boolean;
  toolCalls?: number;
  events?: number;
  errors?: number;
  guardrails?: number;
  edited?: boolean;
}

/** `msgspec.json.encode` gives the line. What is unknown is left out. */
export interface TraceLine {
  ts: string;
  runId: string;
  agent: string;
  step: string;
  action: string;
  model?: string | null;
  tokens?: Tokens | null;
  latencyMs?: number | null;
  sqlHash?: string | null;
  rowsReturned?: number | null;
  verdict?: string | null;
  detail?: { [key: string]: unknown } | null;
  runName?: string | null;
  runStatus?: "cancelled" | "failed" | "finished" | null;
}

export interface Tokens {
  input?: number | null;
  output?: number | null;
}

/** One step of a trace with its content: input, output, model calls, tools and errors. */
export interface SpanDetail {
  instanceId: string;
  span: Span;
  ndClass: "effect" | "nondet" | "pure" | "read";
  why: string | null;
  reusedFrom: string | null;
  models: ModelUsage[];
  thought: string | null;
  action: string | null;
  observation: string | null;
  summary: string | null;
  checks: Check[];
  errors: SpanError[];
  input: Preview | null;
  output: Preview | null;
  toolCalls: ToolCall[];
  guardrails: Guardrail[];
  events: SpanEvent[];
  raw: Event[];
  rawRecords: Preview[];
  truncated: boolean;
}

/** The verdict of one check on a step's work. */
export interface Check {
  stepName: string | null;
  verdict: string;
  ok: boolean | null;
  detail: string | null;
  seq: number;
}

export interface SpanError {
  attempt: number;
  errorType: string;
  reasonClass: string;
  message: string | null;
}

export interface ToolCall {
  moteId: string;
  tool: string;
  target: string | null;
  failed: boolean;
  wallMs: number | null;
  arguments: Preview | null;
  result: Preview | null;
}

/** A rule that was applied to a step's input or output, and whether it blocked it. */
export interface Guardrail {
  stepName: string | null;
  rule: string;
  blocked: boolean;
  direction: string | null;
  reason: string | null;
  seq: number;
}

export interface SpanEvent {
  name: string;
  atUnixMs: number | null;
  attributes: unknown;
  seq: number;
}

/** A run's answer, what it rests on, how it was checked and what it cost. */
export interface Receipt {
  instanceId: string;
  messageId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  answer: Preview | null;
  errorType: string | null;
  error: string | null;
  pauseReason: string | null;
  pauseDetail: string | null;
  sources: Source[];
  sentBack: Kickback[];
  checks: Check[];
  guardrails: Guardrail[];
  models: ModelUsage[];
  usage: UsageTotals;
  proposedWrites: ProposedWrite[];
  chainLinks: ChainLink[];
  stepCount: number;
  durationMs: number | null;
  tracePath: string | null;
  edited?: string[];
  editsUnreached?: string[];
}

/** What differs between the runs `a` and `b`, step by step. */
export interface Diff {
  a: DiffRun;
  b: DiffRun;
  same: boolean;
  firstDifference: number | null;
  argsDiff: string | null;
  resultDiff: string | null;
  delta: DiffDelta;
  steps: StepDiff[];
  truncated: boolean;
}

/** One of the two runs that a `Diff` compares. */
export interface DiffRun {
  instanceId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  usage: UsageTotals;
  durationMs: number | null;
  freshUsage: UsageTotals;
}

/** B less A, by what each would use in a fresh run. null where either side is unknown. */
export interface DiffDelta {
  inputTokens: number | null;
  outputTokens: number | null;
  costUsd: number | null;
  durationMs: number | null;
}

/** The same step in two runs, and how it changed. A side is null where it is absent. */
export interface StepDiff {
  name: string;
  occurrence: number;
  change: "added" | "changed" | "removed" | "same";
  a: DiffSide | null;
  b: DiffSide | null;
  inputDiff?: string | null;
  outputDiff?: string | null;
}

/** A step as it stands in one of the two runs of a `Diff`. */
export interface DiffSide {
  moteId: string;
  state: "abandoned" | "committed" | "failed" | "in_doubt" | "interrupted" | "running" | "skipped" | "waiting";
  reused: boolean;
  usage: UsageTotals | null;
  durationMs: number | null;
  freshUsage: UsageTotals | null;
  edited?: boolean;
}

export interface Imported {
  runs: ImportedRun[];
  warnings: string[];
}

export interface ImportedRun {
  instanceId: string;
  name: string;
  format: string;
  created: boolean;
  factsAdded: number;
}

/** Where a run stood when the call returned. */
export interface Outcome {
  instanceId: string;
  name: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  resultRef: string | null;
  resultEncoding: "bytes" | "json" | "text" | null;
  result: unknown;
  executed: number;
  reused: number;
  error: RunFailure | null;
  pause: RunPause | null;
}

/** What a deploy would do to the unended runs, oldest first. */
export interface RunChecks {
  runs: RunCheck[];
}

/** What one unended run would do if it were resumed with today's code. */
export interface RunCheck {
  instanceId: string;
  name: string;
  verdict: "asks_again" | "goes_on" | "stranded";
  problem: string | null;
  served: string[];
  executesAgain: string[];
  executes: string[];
  staleAnswers: string[];
  divergingEffects: string[];
}

/** A message that is in a run's mailbox, or has been. */
export interface Sent {
  instanceId: string;
  topic: string;
  duplicate: boolean;
}

/** What has come since a cursor, in order. */
export interface FollowPage {
  instanceId: string;
  items: FollowItem[];
  cursor: string;
  done: boolean;
}

/** An event or a piece of text. The other of the two is null. */
export interface FollowItem {
  cursor: string;
  event: Event | null;
  delta: Delta | null;
}

/** Events in order. Pass `nextSeq` as `since` to read on. */
export interface EventPage {
  events: Event[];
  nextSeq: number;
  hasMore: boolean;
  gap: string | null;
}

export interface Uploaded {
  contentRef: string;
  len: number;
}

export interface ReactPage {
  turns: ReactTurn[];
  hasMore: boolean;
}

/** Where one think-act-observe turn stands. */
export interface ReactTurn {
  instanceId: string;
  turn: number;
  turnMoteId: string;
  chain: string;
  branch: "answer" | "dead_lettered" | "pending" | "rejected" | "tool";
  toolId: string | null;
  tools: string[];
  maxTurns: number | null;
  maxToolCalls: number | null;
  seq: number;
}

export interface RerankPage {
  turns: RerankTurn[];
  hasMore: boolean;
}

/** Where one re-rank stands, with the order that it chose. */
export interface RerankTurn {
  instanceId: string;
  rerankMoteId: string;
  modelId: string | null;
  outcome: "failed_closed" | "pending" | "reranked";
  candidateCount: number;
  permutation: number[];
  seq: number;
}

export interface TelemetryPage {
  rows: TelemetryRow[];
  hasMore: boolean;
  complete: boolean;
}

/** One model call or, with a `toolId`, one tool call. */
export interface TelemetryRow {
  seq: number;
  instanceId: string;
  moteId: string | null;
  atMs: number;
  modelId: string | null;
  toolId: string | null;
  provider: string | null;
  role: string | null;
  wallClockMs: number | null;
  inputTokens: number | null;
  outputTokens: number | null;
  cachedTokens: number | null;
  cacheWriteTokens: number | null;
  costUsd: number | null;
  failed: boolean;
}

export interface TelemetrySummary {
  rows: ModelTotals[];
  complete: boolean;
}

/** Sums over the calls that reported each figure; null when none did. */
export interface ModelTotals {
  modelId: string | null;
  provider: string | null;
  role: string | null;
  providers: string[];
  roles: string[];
  count: number;
  totalInputTokens: number | null;
  totalOutputTokens: number | null;
  totalCachedTokens: number | null;
  totalCacheWriteTokens: number | null;
  totalWallClockMs: number | null;
  totalCostUsd: number | null;
  unknownUsageCount: number;
  unknownCostCount: number;
}

export interface Rebuilt {
  rowCount: number;
  seq: number;
}

export interface AlertPage {
  alerts: Alert[];
  hasMore: boolean;
}

/** A run that failed, with the step and the error that ended it. */
export interface Alert {
  instanceId: string;
  name: string;
  moteId: string | null;
  stepName: string | null;
  reasonClass: string;
  errorType: string | null;
  error: string | null;
  seq: number;
  atUnixMs: number | null;
}

export interface FeedbackRow {
  seq: number;
  messageId: string;
  rating: "down" | "up";
  comment: string;
  instanceId: string | null;
  submittedBy: string;
  submittedUnixMs: number;
}

export interface FeedbackPage {
  rows: FeedbackRow[];
  hasMore: boolean;
}

/** A run's trajectory. Budgets are summed over its reasoning chains that have one. */
export interface Score {
  instanceId: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  terminal: boolean;
  reachedAnswer: boolean;
  turnsUsed: number;
  toolCallsUsed: number;
  rejections: number;
  kickbacks: number;
  maxTurns: number | null;
  maxToolCalls: number | null;
  turnBudgetUsedPerMille: number;
  toolBudgetUsedPerMille: number;
}

/** An experiment's totals and rows. */
export interface ExperimentReport {
  experimentId: string;
  name: string;
  status: "finished" | "running" | "stopped";
  stoppedBecause: string | null;
  changes: { [key: string]: unknown };
  redo: string[];
  total: number;
  done: number;
  changed: number;
  failed: number;
  costBeforeUsd: number | null;
  costAfterUsd: number | null;
  spentUsd: number | null;
  savedUsd: number | null;
  callsWithoutCost: number;
  scores: ScoreSummary[];
  results: ExperimentRow[];
}

/** One scorer, over the rows in which it scored both runs. */
export interface ScoreSummary {
  name: string;
  pairs: number;
  before: number | null;
  after: number | null;
  difference: number | null;
  low: number | null;
  high: number | null;
  better: number;
  worse: number;
}

/** One source run, and what the change made of it. */
export interface ExperimentRow {
  sourceId: string;
  runId: string | null;
  status: "failed" | "finished" | "paused" | "pending" | "refused";
  changed: boolean | null;
  before: { [key: string]: boolean | number | null };
  after: { [key: string]: boolean | number | null };
  costBeforeUsd: number | null;
  costAfterUsd: number | null;
  spentUsd: number | null;
  callsWithoutCost: number;
  executed: number;
  reused: number;
  proposed: number;
  error: string | null;
}

/** A page of experiments, newest first. */
export interface ExperimentPage {
  experiments: ExperimentSummary[];
  hasMore: boolean;
}

/** An experiment as it appears in a list. */
export interface ExperimentSummary {
  experimentId: string;
  name: string;
  status: "finished" | "running" | "stopped";
  total: number;
  done: number;
  changed: number;
  failed: number;
  spentUsd: number | null;
  registeredSeq: number;
  registeredUnixMs: number;
}

export interface ApprovalPage {
  approvals: Approval[];
  hasMore: boolean;
}

/** A request for a person's approval or answer, and what became of it. */
export interface Approval {
  approvalId: string;
  instanceId: string;
  runName: string;
  moteId: string;
  stepName: string;
  status: "approved" | "expired" | "lapsed" | "pending" | "rejected";
  question: boolean;
  divergence: boolean;
  prompt: string | null;
  arguments: Preview | null;
  by: string | null;
  comment: string | null;
  seq: number;
  requestedUnixMs: number | null;
  expiresUnixMs?: number | null;
  edits?: Preview | null;
}

export interface EffectPage {
  effects: Effect[];
  hasMore: boolean;
}

/** An effect that was staged, and what is known of its outcome. */
export interface Effect {
  instanceId: string;
  runName: string;
  moteId: string;
  stepName: string;
  state: "committed" | "firing" | "in_doubt" | "not_applied" | "will_refire";
  key: string;
  idempotent: boolean;
  arguments: Preview | null;
  error: string | null;
  seq: number;
  stagedUnixMs: number | null;
  edits?: Preview | null;
}

export interface WorkflowList {
  workflows: WorkflowInfo[];
}

export interface WorkflowInfo {
  name: string;
  isAgent: boolean;
  doc: string;
  parameters: WorkflowParameter[];
  cron?: string | null;
  zone?: string | null;
}

export interface WorkflowParameter {
  name: string;
  type: string;
  form: InputForm;
  required: boolean;
  default: unknown;
}

/** How to ask a person for one value. */
export interface InputForm {
  kind: "any" | "boolean" | "choice" | "date" | "integer" | "json" | "none" | "number" | "text";
  label: string;
  optional?: boolean;
  choices?: unknown[];
}

/** How to ask a person for a step's result or arguments. Without its code, anything goes. */
export interface StepForms {
  result: InputForm;
  arguments: { [key: string]: InputForm };
}

export interface AgentList {
  agents: WorkflowInfo[];
}

/** What an agent made of one message, or why it has no answer yet. */
export interface AgentAnswer {
  instanceId: string;
  messageId: string;
  sessionId: string;
  status: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
  answer: unknown;
  error: RunFailure | null;
  pause: RunPause | null;
  stepCount: number;
  durationMs: number | null;
  usage: UsageTotals;
  models: ModelUsage[];
  proposedWrites: ProposedWrite[];
  chainLinks: ChainLink[];
  sources: Source[];
}

/** The projections that can be asked for, by name. */
export interface ProjectionList {
  projections: ProjectionSummary[];
}

/** A projection that the store's app declares, or one that is built in. */
export interface ProjectionSummary {
  name: string;
  description: string | null;
  kinds: string[] | null;
}

/** A projection's state at one moment. */
export interface Projected {
  name: string;
  instanceId: string | null;
  seq: number;
  state: unknown;
}

/** The store's subscriptions, by name. */
export interface SubscriptionList {
  subscriptions: SubscriptionSummary[];
  headSeq: number;
}

/** Where a subscription stands. */
export interface SubscriptionSummary {
  name: string;
  kinds: string[] | null;
  seq: number;
  behind: number;
}

export interface Health {
  version: string;
  location: string;
  headSeq: number;
  party: string;
  readOnly: boolean;
}

/** What `verify` checked, and the problems that it found. */
export interface VerifyReport {
  ok: boolean;
  runs: number;
  facts: number;
  values: number;
  head: string;
  factsAfterHead: number | null;
  problems: Problem[];
  moreProblems: boolean;
}

/** One fault that `verify` found, with its run and fact where it has them. */
export interface Problem {
  kind: "chain" | "content" | "database" | "head" | "index";
  message: string;
  instanceId?: string | null;
  seq?: number | null;
}

/** What an erasure removed, or would in a dry run, and what is still stored. */
export interface EraseReport {
  dryRun: boolean;
  runs: string[];
  valuesRemoved: number;
  commentsRemoved: number;
  tracesRemoved: string[];
  valuesRemaining: number;
  remaining: Remaining[];
  sharingRuns: string[];
  warnings: string[];
  quotingRuns: string[];
  namesKept: { [key: string]: string[] };
}

/** A value of an erased run that is still stored, because something else holds it. */
export interface Remaining {
  contentRef: string;
  heldBy: string[];
  uploaded: boolean;
}

/** What a prune removed, or would in a dry run. */
export interface PruneReport {
  dryRun: boolean;
  families: number;
  runs: number;
  facts: number;
  familiesKept: number;
  bytesReturned: number | null;
  familiesUnread?: number;
}

export type AgentFrame = StartedFrame | ToolCallFrame | ToolResultFrame | NarrationFrame | TokenFrame | DoneFrame | ErrorFrame;

export interface RunsApi {
  /**
   * Runs, newest first. Page with the lowest `registeredSeq` as `beforeSeq`. `contains` finds
   * runs with that text in their name, arguments, answer or errors, in a step's arguments or
   * result, or in an own fact. Case and spacing do not count. No sign is special. `name` and
   * `failedStep` mean that very name if there is one, and else any part of a name. `since` and
   * `until` bound when a run started, the first inclusive and the second not. Without
   * `reruns`, re-runs are left out. `brief` adds each run's input and answer in brief. `usage`
   * adds each run's tokens and cost, at the price of reading its model calls. `byTime` puts an
   * imported run where it started, and not where it was stored. Page such a list with its last
   * run's `registeredSeq`.
   */
  list(
    options?: CallOptions & {
      name?: string;
      status?: "cancelled" | "failed" | "finished" | "interrupted" | "paused" | "queued" | "running";
      session?: string;
      tag?: string;
      sourceRun?: string;
      parentRun?: string;
      contains?: string;
      since?: string;
      until?: string;
      failedStep?: string;
      reruns?: boolean;
      brief?: boolean;
      usage?: boolean;
      byTime?: boolean;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<RunList>;
  /**
   * Run a deployed workflow until it ends or pauses, or until `timeoutS` has passed. The same
   * `key` resumes or returns the same run. A run that fails is an outcome, not an error. One
   * that outlasts `timeoutS` goes on for as long as its process does.
   */
  run(
    name: string,
    args?: { [key: string]: unknown } | null,
    options?: WatchOptions & {
      key?: string | null;
      session?: string | null;
      tags?: string[];
      limits?: Limits | null;
      timeoutS?: number | null;
    },
  ): Promise<Outcome>;
  /** One run: its arguments, where it stands, and why it failed or paused. */
  get(
    instanceId: string,
    options?: CallOptions,
  ): Promise<RunDetail>;
  /**
   * The step graph now, or as it stood once the fact at `atSeq` was stored. With `last`, only
   * that many steps are listed: those that started most recently.
   */
  projection(
    instanceId: string,
    options?: CallOptions & {
      atSeq?: number;
      last?: number;
    },
  ): Promise<Projection>;
  /** The run step by step, with each attempt. `kortecx.views.render_record` prints it. */
  record(
    instanceId: string,
    options?: CallOptions,
  ): Promise<Record>;
  /** The span tree, flat and depth first, with no content. */
  trace(
    instanceId: string,
    options?: CallOptions,
  ): Promise<Trace>;
  /** The lines of the run's JSON Lines trace. */
  traceLines(
    instanceId: string,
    options?: CallOptions,
  ): Promise<TraceLine[]>;
  /** One span, now or at `atSeq`: its input, output, tool calls and events, as previews. */
  span(
    instanceId: string,
    moteId: string,
    options?: CallOptions & {
      atSeq?: number;
    },
  ): Promise<SpanDetail>;
  /** The answer with what stands behind it: sources, checks, models, cost and proposals. */
  receipt(
    instanceId: string,
    options?: CallOptions,
  ): Promise<Receipt>;
  /** Two runs side by side: where they part, and the difference in tokens, cost and time. */
  diff(
    instanceId: string,
    otherId: string,
    options?: CallOptions,
  ): Promise<Diff>;
  /** The run and its content as one portable file, or as an OTLP/JSON document. */
  export(
    instanceId: string,
    options?: CallOptions & {
      format?: "kortecx" | "otlp";
    },
  ): Promise<Uint8Array>;
  /** Store the runs in a trace file or an export. `name` is what messages call the file. */
  importFile(
    data: Upload,
    options?: CallOptions & {
      name?: string;
    },
  ): Promise<Imported>;
  /** Queue a run for a worker, and return as soon as it is stored. It starts from `at` on. */
  start(
    name: string,
    args?: { [key: string]: unknown } | null,
    options?: CallOptions & {
      key?: string | null;
      session?: string | null;
      tags?: string[];
      limits?: Limits | null;
      at?: string | null;
    },
  ): Promise<Outcome>;
  /**
   * Carry on with a paused or interrupted run. Each of `limits` replaces the run's own. A
   * gateway's own worker may have taken the run first. The call then waits for it. A run that
   * was given `connections` needs them again, as they are never stored.
   */
  resume(
    instanceId: string,
    options?: WatchOptions & {
      limits?: Limits | null;
      connections?: { [key: string]: unknown } | null;
      timeoutS?: number | null;
    },
  ): Promise<Outcome>;
  /**
   * Start a new run with some arguments changed, reusing every step that they do not reach.
   * `results` makes a fork, which goes on as if these steps had returned these values. A step
   * is given by its name, as `lookup#2` for the second of that name, or by its id. `redo`
   * names steps to execute regardless. Without `wait`, the new run is queued. If nothing
   * differs, the answer is the source run itself. The same `key` gives the same re-run, so a
   * request that is sent twice starts one. `tags` are added to those of the source.
   */
  rerun(
    instanceId: string,
    changes?: { [key: string]: unknown } | null,
    options?: WatchOptions & {
      results?: { [key: string]: unknown } | null;
      redo?: string[];
      effects?: "ask" | "fire" | "propose";
      key?: string | null;
      tags?: string[];
      wait?: boolean;
      timeoutS?: number | null;
    },
  ): Promise<Outcome>;
  /** Run today's code against the record, writing nothing. `live` steps really execute. */
  replay(
    instanceId: string,
    options?: CallOptions & {
      live?: string[];
    },
  ): Promise<Outcome>;
  /** What each unended run would do under today's code. Nothing executes or is written. */
  check(
    options?: CallOptions & {
      instanceId?: string | null;
    },
  ): Promise<RunChecks>;
  /**
   * Wait until the run ends or needs a person, or until `timeoutS` has passed. It also returns
   * for a run that waits for a message, or for a time beyond `timeoutS` (by default a minute).
   * It executes nothing, so a run that no worker takes is waited for in vain. `onEvent` gets
   * the events after `since`.
   */
  wait(
    instanceId: string,
    options?: WatchOptions & {
      timeoutS?: number;
      since?: number;
    },
  ): Promise<Outcome>;
  /** End the run. One that is executing is asked to stop, and does so at its next step. */
  cancel(
    instanceId: string,
    options?: CallOptions,
  ): Promise<Outcome>;
  /**
   * Put a message in a run's mailbox, where it stays until the run receives it. Messages with
   * the same `topic` and `key` are delivered once, so a sender may repeat itself.
   */
  send(
    instanceId: string,
    topic: string,
    body?: unknown,
    options?: CallOptions & {
      key?: string | null;
    },
  ): Promise<Sent>;
  /** Like `send`, to the run that the workflow `name` was given `runKey` for. */
  sendTo(
    name: string,
    runKey: string,
    topic: string,
    body?: unknown,
    options?: CallOptions & {
      key?: string | null;
    },
  ): Promise<Sent>;
  /**
   * Let a failed run go on, under the same id, key and session. What it committed is served,
   * and the steps whose failure ended it are tried again. Without `wait` it is queued for a
   * worker, which takes no code.
   */
  retry(
    instanceId: string,
    options?: WatchOptions & {
      wait?: boolean;
      connections?: { [key: string]: unknown } | null;
      timeoutS?: number | null;
    },
  ): Promise<Outcome>;
  /**
   * A run's events and streamed text after the cursor `since`, whichever process has the run.
   * It waits up to `timeoutS` for there to be some. With `Accept: text/event-stream` the
   * gateway sends them until the run is done, each with its cursor as its id.
   */
  follow(
    instanceId: string,
    options?: CallOptions & {
      since?: string;
      timeoutS?: number;
    },
  ): Promise<FollowPage>;
}

export interface EventsApi {
  /**
   * Every event after `since`, of one run or of all, and then each new one as it is stored. It
   * never ends. Over HTTP it reconnects from its cursor, with no gap and no repeat.
   */
  tail(
    options?: TailOptions & {
      instanceId?: string;
      since?: number;
      kinds?: string[];
    },
  ): AsyncGenerator<Event, void>;
  /** A page of the events after `since`, of one run or of all, oldest first. */
  list(
    options?: CallOptions & {
      instanceId?: string;
      since?: number;
      kinds?: string[];
      limit?: number;
    },
  ): Promise<EventPage>;
}

export interface ContentApi {
  /**
   * The bytes behind a ref that the run holds or, with no run, that the caller uploaded. A ref
   * that is missing and one that is someone else's get the same refusal.
   */
  get(
    ref: string,
    options?: CallOptions & {
      instanceId?: string;
    },
  ): Promise<Uint8Array>;
  /** Keep up to 64 MiB for the caller, who alone can read it back. */
  put(
    data: Upload,
    options?: CallOptions,
  ): Promise<Uploaded>;
}

export interface ReactApi {
  /** Think-act-observe turns, newest first, of every chain in the run or of one. */
  list(
    instanceId: string,
    options?: CallOptions & {
      chain?: string;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<ReactPage>;
}

export interface RerankApi {
  /** Re-ranks with the order that each enforced, newest first. */
  list(
    instanceId: string,
    options?: CallOptions & {
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<RerankPage>;
}

export interface TelemetryApi {
  /** Model and tool calls, newest first. The start of a `moteId` needs an `instanceId`. */
  list(
    options?: CallOptions & {
      instanceId?: string;
      moteId?: string;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<TelemetryPage>;
  /** Exact totals by model, of one run or of all. */
  summary(
    options?: CallOptions & {
      instanceId?: string;
    },
  ): Promise<TelemetrySummary>;
  /** Fill telemetry again from the journal. */
  rebuild(
    options?: CallOptions,
  ): Promise<Rebuilt>;
}

export interface AlertsApi {
  /** Failed runs, newest first, each with the `seq` at which it broke. */
  list(
    options?: CallOptions & {
      instanceId?: string;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<AlertPage>;
}

export interface FeedbackApi {
  /** Rate an answer, replacing an earlier rating. The submitter is whoever is calling. */
  submit(
    messageId: string,
    rating: "down" | "up",
    options?: CallOptions & {
      instanceId?: string | null;
      comment?: string;
    },
  ): Promise<FeedbackRow>;
  /** Ratings, newest first. */
  list(
    options?: CallOptions & {
      instanceId?: string;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<FeedbackPage>;
}

export interface EvalApi {
  /** Whether the run reached an answer, and how much of its budget that took. */
  scoreRun(
    instanceId: string,
    options?: CallOptions,
  ): Promise<Score>;
}

export interface ExperimentsApi {
  /**
   * Re-run these runs with `changes` and today's code, firing no effect, and compare each.
   * `scorers` are names in the app's `scorers`. The same request carries on with an experiment
   * that has stopped, and joins one that is under way by giving its report so far. After
   * `timeoutS` the answer is the report so far too, and the experiment goes on for as long as
   * its process does.
   */
  run(
    runIds: string[],
    changes?: { [key: string]: unknown } | null,
    options?: CallOptions & {
      scorers?: string[];
      redo?: string[];
      name?: string | null;
      key?: string | null;
      concurrency?: number;
      maxCostUsd?: number | null;
      timeoutS?: number | null;
    },
  ): Promise<ExperimentReport>;
  /** Experiments, newest first. Page with the lowest `registeredSeq` as `beforeSeq`. */
  list(
    options?: CallOptions & {
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<ExperimentPage>;
  /** An experiment's report as it stands. Of a row's error it has the kind, and no message. */
  get(
    experimentId: string,
    options?: CallOptions,
  ): Promise<ExperimentReport>;
}

export interface ApprovalsApi {
  /** Steps that wait for a yes or an answer, newest first, with their arguments. */
  list(
    options?: CallOptions & {
      instanceId?: string;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<ApprovalPage>;
  /** One approval, waiting or not, with who decided it and how. */
  get(
    approvalId: string,
    options?: CallOptions,
  ): Promise<Approval>;
  /**
   * Let the step go ahead, or answer its question. The first decision stands. `by` is the
   * approver's name. With a token, the token's party is recorded beside it. The step gets
   * `arguments` in place of those of the same names. Both sets are kept.
   */
  approve(
    approvalId: string,
    options?: CallOptions & {
      by?: string | null;
      comment?: string;
      answer?: unknown;
      arguments?: { [key: string]: unknown } | null;
    },
  ): Promise<Approval>;
  /** Refuse the step. Its workflow gets `Rejected`. */
  reject(
    approvalId: string,
    options?: CallOptions & {
      by?: string | null;
      comment?: string;
    },
  ): Promise<Approval>;
}

export interface EffectsApi {
  /** Effects that may or may not have happened, newest first. */
  list(
    options?: CallOptions & {
      instanceId?: string;
      limit?: number;
      beforeSeq?: number;
    },
  ): Promise<EffectPage>;
  /** Where one effect stands, in doubt or not. */
  get(
    instanceId: string,
    moteId: string,
    options?: CallOptions,
  ): Promise<Effect>;
  /**
   * End the doubt: it happened, with this `result`; or it did not, and may fire again. With
   * the effect's `seq` as `stagedSeq`, a request that comes late or twice is refused, and
   * cannot settle a later firing.
   */
  settle(
    instanceId: string,
    moteId: string,
    options: CallOptions & {
      happened: boolean;
      result?: unknown;
      stagedSeq?: number | null;
    },
  ): Promise<Effect>;
}

export interface WorkflowsApi {
  /** What can be run, agents included, by name. */
  list(
    options?: CallOptions,
  ): Promise<WorkflowList>;
  /** The inputs that a step's annotations call for, to settle it or to edit it. */
  stepForms(
    instanceId: string,
    moteId: string,
    options?: CallOptions,
  ): Promise<StepForms>;
}

export interface AgentsApi {
  /** The workflows that answer a message. */
  list(
    options?: CallOptions,
  ): Promise<AgentList>;
  /**
   * Send an agent a message and wait for its answer. Hanging up does not stop it. Without
   * `sessionId` a new session starts. `connections` reach this run's steps and are never
   * stored. A message that is sent again with the same `key` gets the same run's answer.
   */
  run(
    name: string,
    message: string,
    options?: WatchOptions & {
      sessionId?: string | null;
      key?: string | null;
      connections?: { [key: string]: unknown } | null;
    },
  ): Promise<AgentAnswer>;
}

export interface ProjectionsApi {
  /** The projections of the store's app, and those that are built in. */
  list(
    options?: CallOptions,
  ): Promise<ProjectionList>;
  /** A projection's state over one run or the whole store, now or at `atSeq`. */
  get(
    name: string,
    options?: CallOptions & {
      instanceId?: string;
      atSeq?: number;
    },
  ): Promise<Projected>;
}

export interface SubscriptionsApi {
  /** Every subscription, and how far it has read. */
  list(
    options?: CallOptions,
  ): Promise<SubscriptionList>;
  /**
   * Forget a subscription's place, so that it no longer keeps runs from being pruned. The
   * answer lists those that remain.
   */
  remove(
    name: string,
    options?: CallOptions,
  ): Promise<SubscriptionList>;
}

export interface StoreApi {
  /** That the store can be read, how far its journal has got, and who is asking. */
  health(
    options?: CallOptions,
  ): Promise<Health>;
  /** Check chains, content and indexes, of one run or of all. Damage is in the report. */
  verify(
    options?: CallOptions & {
      instanceId?: string;
      expectHead?: string;
    },
  ): Promise<VerifyReport>;
  /**
   * Remove for good the content of a run's family, or of a session. The facts stay. With
   * `labels`, the runs' session ids, keys and tags go too.
   */
  erase(
    options?: CallOptions & {
      instanceId?: string | null;
      session?: string | null;
      labels?: boolean;
      dryRun?: boolean;
    },
  ): Promise<EraseReport>;
  /** Remove for good the families that ended at least this long ago, or only erased ones. */
  prune(
    olderThanS: number,
    options?: CallOptions & {
      erased?: boolean;
      dryRun?: boolean;
    },
  ): Promise<PruneReport>;
}

export interface Api {
  readonly runs: RunsApi;
  readonly events: EventsApi;
  readonly content: ContentApi;
  readonly react: ReactApi;
  readonly rerank: RerankApi;
  readonly telemetry: TelemetryApi;
  readonly alerts: AlertsApi;
  readonly feedback: FeedbackApi;
  readonly eval: EvalApi;
  readonly experiments: ExperimentsApi;
  readonly approvals: ApprovalsApi;
  readonly effects: EffectsApi;
  readonly workflows: WorkflowsApi;
  readonly agents: AgentsApi;
  readonly projections: ProjectionsApi;
  readonly subscriptions: SubscriptionsApi;
  readonly store: StoreApi;
}
