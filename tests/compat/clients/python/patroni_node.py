"""Plays one Patroni node on its etcd3 store, without PostgreSQL, until it is killed.

The arguments are its name, and the `etcd3` section of a Patroni configuration as JSON. For each line of
input it renews its lease once more, and prints the leaders that it has seen since its start, in order.
"""

import json
import select
import sys

from patroni_scenario import HEARTBEAT_INTERVAL_SECONDS, Node, run_until

PATRONIS_DEFAULT_TTL_SECONDS = 30


def main(node: Node) -> None:
    leaders: list[str] = []
    while True:
        is_asked = bool(select.select([sys.stdin], [], [], HEARTBEAT_INTERVAL_SECONDS)[0])
        node.heartbeat()
        while not leaders or leaders[-1] != (node.leader() or "nobody"):
            leaders.append(node.leader() or "nobody")
            if leaders[-1] == "nobody":
                node.store.attempt_to_acquire_leader()
                run_until([node], lambda: node.leader() is not None)
        if is_asked:
            input()
            print("leaders:", *leaders)


if __name__ == "__main__":
    main(Node(sys.argv[1], json.loads(sys.argv[2]), PATRONIS_DEFAULT_TTL_SECONDS))
