// What every page needs to know. `main.js` keeps it up to date.

/** @type {{ session: Session, cluster: Cluster }} */
export const state = {
  session: { user: null, read_only: true, jaeger_url: null },
  cluster: {
    id: null,
    unix_ms: 0,
    has_leader: true,
    refusal: null,
    standby: null,
    backup_saved_unix_s: null,
    members: [],
  },
};

export const mayChange = () => !state.session.read_only;

/** A member's metrics say what it is. */
export function isEtcd() {
  const known = state.cluster.members.filter((member) => !member.metrics_failure);
  return known.length > 0 && known.every((member) => !member.quorate_version);
}

export const alarms = () => [
  ...new Set(
    state.cluster.members.flatMap(
      ({ status }) => status?.errors.flatMap((error) => /alarm:(\w+)/.exec(error)?.[1] ?? []) ?? [],
    ),
  ),
];

/** It gets a `change` when a member, the leader or an alarm has come or gone. */
export const health = new EventTarget();

/** @type {(cluster: Cluster) => void} */
export function adoptCluster(cluster) {
  const [before, now] = [state.cluster, cluster].map(({ members }) =>
    JSON.stringify(members.map(({ status }) => status && [status.is_leader, status.errors])),
  );
  state.cluster = cluster;
  if (before !== now) health.dispatchEvent(new Event("change"));
}
