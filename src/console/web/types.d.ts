// What the console's server answers. In etcd's own messages bytes are base64, a 64-bit number is a string,
// and a field that is zero or empty is absent.

/** A string whose code units are bytes, as `atob` gives. It sorts as keys do. */
type Bytes = string;
type Base64 = string;

type Child = Node | string | number | false | null | undefined | Child[];
type Params = Record<string, Bytes | undefined>;

interface Page {
  element: HTMLElement;
  /** Shows other parameters in place, and returns false if the page must be made anew. */
  adopt?: (params: Params) => boolean;
}

interface Session {
  user: string | null;
  read_only: boolean;
  jaeger_url: string | null;
}

interface Cluster {
  id: string | null;
  unix_ms: number;
  has_leader: boolean;
  refusal: string | null;
  standby: { phase: string; lag_revisions: number; is_source_up: boolean } | null;
  backup_saved_unix_s: number | null;
  members: Member[];
}

interface Member {
  id: string;
  name: string;
  urls: string[];
  is_learner: boolean;
  failure: string | null;
  status: MemberStatus | null;
  quorate_version: string | null;
  metrics_failure: string | null;
  rates: { methods: MethodRate[]; actors: ActorRate[] } | null;
  points: ChartPoint[] | null;
}

interface MemberStatus {
  is_leader: boolean;
  term: number;
  revision: number;
  lag_entries: number;
  version: string;
  size_bytes: number;
  used_bytes: number;
  quota_bytes: number;
  errors: string[];
}

interface MethodRate {
  method: string;
  calls_per_second: number;
  errors_per_second: number;
}

interface ActorRate {
  actor: string;
  depth: number;
  messages_per_second: number;
  mean_wait_ms: number | null;
}

interface ChartPoint {
  unix_ms: number;
  requests_per_second: number | null;
  latency_p99_ms: number | null;
  fsync_p99_ms: number | null;
  size_bytes: number;
}

interface Checks {
  unix_ms: number;
  findings: { check: string; status: "ok" | "warn" | "fail"; detail: string; advice?: string }[];
}

interface StandbyStatus {
  source_endpoints?: string[];
  problem?: string;
  seeding?: { is_loading?: boolean; bytes_done?: string; bytes_total?: string };
}

interface TreePage {
  entries: { path: Base64; is_folder: boolean }[];
  next: Base64 | null;
}

interface KeyValue {
  key: Base64;
  value?: Base64;
  create_revision: string;
  mod_revision: string;
  version: string;
  lease?: string;
}

interface RangeResponse {
  header: { revision: string };
  kvs?: KeyValue[];
  count?: string;
}

interface HistoryResponse {
  records?: {
    revision: string;
    kind?: string;
    unix_ms?: string;
    user?: string;
    client?: string;
    value_bytes?: string;
  }[];
  compact_revision?: string;
  hides_authors?: boolean;
}

interface Difference {
  hunks: { sign: string; before: number | null; after: number | null; text: string }[][];
  is_partial: boolean;
}

interface PrefixUsage {
  prefix?: Base64;
  keys?: string;
  bytes?: string;
  history_bytes?: string;
  largest_keys?: { key: Base64; bytes?: string; history_bytes?: string; writes?: string }[];
}

interface UsageResponse {
  bytes_read?: string;
  bytes_max?: string;
  prefixes?: PrefixUsage[];
  others?: PrefixUsage;
}

interface Maximum {
  kind: string;
  /** Escaped. */
  name: string;
  measure: string;
  used: number | null;
  max: number;
  warn_only: boolean;
}

interface ActivityRow {
  user: string;
  client: string;
  method: string;
  prefix: string;
  calls_per_second: number;
  bytes_per_second: number;
  time_ms_per_second: number;
  errors_per_second: number;
  refusals_per_second: number;
  watchers: number;
  lag: number;
}

interface EndedCall {
  member: string;
  unix_ms: number;
  method: string;
  code: string;
  error: string;
  stages: { name: string; took_us: number }[];
  user: string;
  client: string;
  key: string;
  range_end: string;
  trace_id: string;
}

interface Lease {
  id: string;
  left_s: number;
  granted_s: number;
  key_count: number | null;
  keys: Base64[];
}

interface LockQueue {
  name: Base64;
  length: number;
  queue: { key: Base64; lease: string; left_s: number; value: Base64 }[];
}

/** Each route's answer. */
interface Answers {
  session: Session;
  overview: Cluster;
  charts: Cluster;
  checks: Checks;
  "checks-again": Checks;
  tree: TreePage;
  counts: number[];
  diff: Difference;
  leases: { total: number; page_size: number; leases: Lease[] };
  locks: { locks: LockQueue[]; is_partial: boolean };
  limits: { maxima: Maximum[]; failures: string[] };
  top: { rows: ActivityRow[]; failures: string[] };
  "notable-calls": { calls: EndedCall[]; failures: string[] };
  "etcdserverpb.KV/Range": RangeResponse;
  "etcdserverpb.KV/Txn": { succeeded?: boolean };
  "etcdserverpb.Lease/LeaseRevoke": object;
  "etcdserverpb.Auth/AuthStatus": { enabled?: boolean };
  "etcdserverpb.Auth/UserList": { users?: string[] };
  "etcdserverpb.Auth/UserGet": { roles?: string[] };
  "etcdserverpb.Auth/RoleList": { roles?: string[] };
  "etcdserverpb.Auth/RoleGet": { perm?: { permType?: string; key?: Base64; range_end?: Base64 }[] };
  "etcdserverpb.Auth/UserAdd": object;
  "etcdserverpb.Auth/UserDelete": object;
  "etcdserverpb.Auth/UserChangePassword": object;
  "etcdserverpb.Auth/UserGrantRole": object;
  "etcdserverpb.Auth/UserRevokeRole": object;
  "etcdserverpb.Auth/RoleAdd": object;
  "etcdserverpb.Auth/RoleDelete": object;
  "etcdserverpb.Auth/RoleGrantPermission": object;
  "etcdserverpb.Auth/RoleRevokePermission": object;
  "quoratepb.Standby/Status": StandbyStatus;
}

/** Each message of the routes that answer with many. */
interface StreamedAnswers {
  changes: { alters_tree: boolean };
  "quoratepb.Inspect/History": HistoryResponse;
  "quoratepb.Inspect/Usage": UsageResponse;
}
