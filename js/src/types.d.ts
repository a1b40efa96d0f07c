// The parts of ipy_inductor/report/record.py, render/{summary,offers,findings,profile,payload}.py that are read here.

export interface Location {
  file: string;
  line: number;
  source: string;
  function: string;
  module: string | null;
  guess: boolean;
}

export interface Frame {
  file: string;
  line: number;
  function: string;
  source: string;
  process: string;
  library: boolean;
  context: string[];
  context_start: number;
  raised: string | null;
}

export interface Diagnostic {
  severity: string;
  file: string;
  line: number | null;
  column: number | null;
  message: string;
  notes: string[];
  artifact: string | null;
  artifact_line: number | null;
}

export interface Failure {
  headline: string;
  locations: Location[];
  traceback: string;
  repro: string | null;
  workarounds: { title: string; code: string; cost: string }[];
  exception: string;
  message: string;
  graph: string | null;
  node: string | null;
  frames: Frame[];
  operator: { target: string; arguments: string[] } | null;
  diagnostics: Diagnostic[];
  folded_warnings: number;
  repro_data: "held" | "needed" | null;
  attempts: { title: string; outcome: string }[];
}

export type Finding = Pick<Failure, "workarounds" | "attempts"> & { kind: string };

export interface Node {
  name: string;
  target: string;
  inputs: string[];
  value: string;
  location: Location | null;
}

export interface Link {
  line: number;
  node: string | null;
  file: string | null;
  file_line: number | null;
}

export interface Artifact {
  name: string;
  language: string;
  text: string;
  role: string;
  links: Link[];
}

export interface Graph {
  id: string;
  isolated: boolean;
  cached: boolean;
  reason: string | null;
  artifacts: Artifact[];
  status: string;
  call_site: Location | null;
  spans: { stage: string; start: number; end: number; process: string }[];
  nodes: Node[];
  fallbacks: string[];
  trial: string | null;
  trial_note: string | null;
  check: string | null;
  function: string;
}

export interface Log {
  origin: string;
  level: string;
  message: string;
  logger: string;
  time: number;
  rank: number | null;
}

export interface Remark {
  reason: string;
  detail: string;
  location: Location | null;
}

export interface Report {
  id: string;
  created: string;
  failures: Failure[];
  findings: Finding[];
  graphs: Graph[];
  logs: Log[];
  warnings: { origin: string; category: string; message: string; file: string; line: number; time: number }[];
  options: Record<string, unknown>;
  cell: string | null;
  sources: Record<string, string>;
  graph_breaks: Remark[];
  recompiles: Remark[];
  dropped_logs: number;
  previous: { graph: number; name: string; text: string; function: string; graph_id: string }[];
  environment: Record<"versions" | "config" | "variables", Record<string, string>>;
}

export interface Excerpt {
  title: string;
  language: string;
  text: string;
  start: number;
  focus: number;
  note: string | null;
}

export interface Summary {
  headline: string;
  stages: [string, "passed" | "failed" | "pending"][];
  context: string;
  source: Excerpt | null;
  generated: Excerpt | null;
  other_locations: string[];
  hints: string[];
  rerun: boolean;
}

export interface Offer {
  title: string;
  differs: string[];
  cost: string;
  proof: string;
  code: string;
  diffs: { file: string; text: string; cell: string | null }[];
  /** By file. The content is in base64. */
  patches: Record<string, { content: string; folder: string }>;
  cells: string[];
  replaces: string | null;
  how: string;
  steps: { title: string; text: string }[];
  cut: boolean;
}

export interface Offered {
  offers: Offer[];
  notes: string[];
}

export interface FindingBrief {
  headline: string;
  serious: boolean;
  where: string;
  source: Excerpt | null;
  other_locations: string[];
  hints: string[];
  detail: string;
  offered: Offered;
  searched: boolean;
}

export interface KernelRow {
  name: string;
  remark: string;
  time: string;
  share: number;
  where: string;
  source: string;
  lines: [file: string, line: number][];
  graph: string | null;
  artifact: string | null;
  artifact_line: number | null;
}

export interface ProfileBrief {
  headline: string;
  verdict: "faster" | "slower" | "unclear";
  unit: string;
  facts: string[];
  caveats: string[];
  functions: { name: string; remark: string; calls: string; eager: string; compiled: string }[];
  caption: string;
  sides: [name: string, time: string, share: number][];
  rows: KernelRow[];
  rest: KernelRow[];
  outside: KernelRow[];
  line_times: { file: string; line: number; time: string; share: number; graph: string | null }[];
}

export interface TuningRow {
  label: string;
  title: string;
  role: "eager" | "yours" | "offered" | "tried";
  outcome: string;
  figures: string[];
  seconds: number | null;
  compile_seconds: number | null;
}

export interface TuningBrief {
  headline: string;
  columns: string[];
  rows: TuningRow[];
  offered: Offered;
}

export type Tokens = [style: string, text: string][];

export interface Payload {
  record: Report;
  /** False if `record` was cut to fit into the notebook. */
  complete: boolean;
  tone: "failed" | "warning" | "ok" | "idle";
  overview: string;
  notices: string[];
  summaries: Summary[];
  /** One for each failure. */
  remedies: { offered: Offered; repro_note: string; failed_cell: number | null; repro_is_cut: boolean }[];
  findings: FindingBrief[];
  profile: ProfileBrief | null;
  tuning: TuningBrief | null;
  /** The number of the captured cell. */
  cell: number | null;
  /** Whether a report with no failure starts open. */
  opens: boolean;
  faults: [title: string, traceback: string][];
  /** What the bug report adds of the user's code, such as "2 earlier cells"; may be empty. */
  needed: string;
  /** Lengths of the record's lists before any cut. */
  counts: Record<string, number>;
  rerun: string | null;
  /** A sentence on how to make the buttons work again. */
  renew: string;
  slowdown_hints: string[];
  block_lines: number;
  /** By `${language}:${text}`. */
  highlights: Record<string, Tokens[]>;
  bug_report?: string;
}

/** By the cell that last ran as `In[number]`, with the text that it had then. */
export interface Position {
  /** With "instead", the last new cell takes its place, and the others go above it. */
  side: "above" | "below" | "instead";
  number: number | null;
  source?: string;
}

/** Where cells went, and whether that is by the cell that was asked for. */
export interface Placed {
  side: Position["side"] | "already";
  found: boolean;
}

/** The output that a saved notebook shows in the widget's place. */
export interface StaticCopy {
  data: Record<string, string>;
  metadata: { ipy_inductor: { copy: string; revision: number } };
}

export interface Notebook {
  place(sources: string[], position: Position): Placed | null;
  copyRevision(): number | null;
  setCopy(output: StaticCopy): void;
}

/** What the inspector needs from where it runs: a kernel, or a saved page. */
export interface Host {
  /** Names of the actions that have a button. */
  actions: string[];
  /** Extensions that `exported` can give. */
  formats: string[];
  live: boolean;
  notebook: Notebook | null;
  /** The search whose result is all that shows at first; may be empty. */
  only: string;
  act(action: string): Promise<void>;
  exported(extension: string): Promise<string>;
  highlight(text: string, language: string): Promise<Tokens[] | null>;
  whole(): Promise<Payload>;
}

/** The action that is running in the kernel, if any, and how the last one ended. */
export interface Activity {
  running: string;
  progress: string;
  error: string;
  /** The kernel no longer has what the actions work on. */
  expired: boolean;
  disconnected: boolean;
  /** What the search that `Host.only` names has added to the notices. */
  new_notices: string[];
}

/** What the user has chosen to look at. */
export interface Place {
  section: string | null;
  failure: number;
  graph?: string;
  artifact?: string;
  source?: string;
  line?: number;
  filter?: string;
}

export interface SectionProps {
  record: Report;
  failure: Failure | undefined;
  graph: Graph | undefined;
  place: Place;
  go(place: Partial<Place>): void;
}
