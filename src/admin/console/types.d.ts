// The replies of the admin API, as far as the console reads them, and the shape of a page.

interface Task {
  id: string;
  agent: string;
  caller: string;
  principal: string;
  kind: "remote" | "flow";
  state: string;
  reason: string | null;
  waitingOn: string | null;
  contextId: string;
  messageId: string;
  remoteTaskId: string | null;
  parent: string | null;
  branch: string | null;
  createdAt: string;
  updatedAt: string;
  progressAt: string;
  durationMs: number;
  cost: string;
  bytesBefore: number;
  bytesAfter: number;
}

interface TaskDetail extends Task {
  unreadable: string | null;
  traceId: string;
  events: { seq: number; at: string; state: string; kind: string; detail: string; count: number }[];
  timeInState: Record<string, number>;
  children: (Task & { agreed: boolean | null; answer?: string })[];
  task?: {
    status: { message?: Message };
    history?: Message[];
    artifacts?: { artifactId: string; name?: string; parts: Part[] }[];
  };
}

interface Message {
  role: string;
  parts: Part[];
}

interface Part {
  text?: string;
  data?: unknown;
  url?: string;
  filename?: string;
  mediaType?: string;
}

interface Claim {
  claim: string;
  verdict: string;
  alarm: boolean;
  counts: { passed: number; failed: number; inconclusive: number };
  evidence: { at: string; outcome: string; expected: string; seen: string; task?: string; probe?: string }[];
}

interface Agent {
  name: string;
  standing: string;
  internal: boolean;
  problem: string | null;
  claims: Claim[];
  departures: { kind: string; meaning: string; count: number; task: string }[];
  votes: { cast: number; disagreed: number };
}

interface AgentDetail extends Agent {
  card: {
    name: string;
    description: string;
    version: string;
    provider?: { organization: string };
    supportedInterfaces: { url: string; protocolBinding: string; protocolVersion: string }[];
    skills: { id: string; description: string }[];
  } | null;
  findings: { field: string; message: string }[];
  held: { digest: string; diff: string } | null;
}

interface Caller {
  name: string;
  suspended: boolean;
  internal: boolean;
  credentials: string[];
  agents: string[];
  streams: number;
  tasks: number;
}

interface Total {
  start: string;
  name: string;
  total: number;
  completed: number;
  failed: number;
  canceled: number;
  rejected: number;
  failureRate: number;
  p50Ms: number | null;
  p95Ms: number | null;
  cost: string;
  bytesSaved: number;
}

interface Overview {
  version: string;
  ready: boolean;
  role: "read" | "full";
  states: Record<string, number>;
  stuck: number;
  stuckTasks: Task[];
  unreadable: number;
  unreadableTasks: { id: string; cause: string }[];
  concerns: { agent: string; standing: string; problem: string | null; contradicted: string[]; alarms: string[] }[];
}

type Child = Node | string | number | false | null | undefined | Child[];

/** What the URL says: the name or id after the section, and the query. */
interface Place {
  name: string;
  query: URLSearchParams;
}

/** A page is asked for its content again every `every` milliseconds. */
interface Page {
  title: string;
  every: number;
  content(): Promise<Child>;
}
