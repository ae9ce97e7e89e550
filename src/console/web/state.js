// What every page needs to know. `main.js` keeps it up to date.

/** @type {{ session: Session, cluster: Cluster }} */
export const state = {
  session: { user: null, read_only: true, jaeger_url: null },
  cluster: { id: null, unix_ms: 0, has_leader: true, backup_saved_unix_s: null, members: [] },
};

export const mayChange = () => !state.session.read_only;

/** A member's metrics say what it is. */
export function isEtcd() {
  const known = state.cluster.members.filter((member) => !member.metrics_failure);
  return known.length > 0 && known.every((member) => !member.quorate_version);
}
