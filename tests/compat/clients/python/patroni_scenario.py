"""Plays three Patroni nodes on its etcd3 store, without PostgreSQL, and prints what they see.

The argument is the `etcd3` section of a Patroni configuration, as JSON. clients_test.go judges the
lines and limits each wait.
"""

import json
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from patroni.dcs import Cluster, get_dcs

TTL_SECONDS = 10
HEARTBEAT_INTERVAL_SECONDS = 0.5


class Node:
    """Renews its lease, and its hold on the leader key, as Patroni's main loop does."""

    def __init__(self, name: str, settings: dict[str, Any], ttl_seconds: int = TTL_SECONDS) -> None:
        self.name = name
        timing = {"ttl": ttl_seconds, "loop_wait": 1, "retry_timeout": 20}
        self.store = get_dcs({"scope": "demo", "name": name, "etcd3": dict(settings), **timing})

    def view(self) -> Cluster:
        return self.store.get_cluster()

    def leader(self) -> str | None:
        leader = self.view().leader
        return leader.name if leader else None

    def heartbeat(self) -> None:
        if not self.store.touch_member({"state": "running"}):
            raise RuntimeError(f"{self.name} could not renew its membership")
        if self.leader() == self.name and not self.store.update_leader(self.view(), None):
            raise RuntimeError(f"{self.name} could not renew its leadership")


def run_until(nodes: list[Node], condition: Callable[[], bool]) -> None:
    """Keeps these nodes alive meanwhile. Any other node's lease runs down."""
    while not condition():
        for node in nodes:
            node.heartbeat()
        time.sleep(HEARTBEAT_INTERVAL_SECONDS)


def race(nodes: list[Node]) -> Node:
    with ThreadPoolExecutor(len(nodes)) as pool:
        won = list(pool.map(lambda node: bool(node.store.attempt_to_acquire_leader()), nodes))
    print("winners:", sum(won))
    winner = nodes[won.index(True)]
    # A node's view is a cache that only its watch keeps current.
    run_until(nodes, lambda: all(node.leader() == winner.name for node in nodes))
    return winner


def bootstrap(nodes: list[Node]) -> None:
    run_until(nodes, lambda: all(len(node.view().members) == len(nodes) for node in nodes))
    print("members:", *sorted(member.name for member in nodes[0].view().members))
    print("initialized:", *(bool(node.store.initialize(sysid=node.name)) for node in nodes))


def renew_across_a_kill(nodes: list[Node], leader: Node) -> None:
    before = leader.view().leader
    kill = threading.Thread(target=input, args=["kill the leader\n"], daemon=True)
    kill.start()
    run_until(nodes, lambda: not kill.is_alive())
    print("renewing")
    # Only time can show that the renewals count.
    expiry = time.monotonic() + TTL_SECONDS + 2
    run_until(nodes, lambda: time.monotonic() > expiry)
    after = leader.view().leader
    assert before and after
    print("same leader and lease:", (after.name, after.session) == (before.name, before.session))
    print("usurped:", any(node.store.attempt_to_acquire_leader() for node in nodes if node is not leader))


def main(settings: dict[str, Any]) -> None:
    nodes = [Node(name, settings) for name in ("ann", "bob", "cy")]
    bootstrap(nodes)
    leader = race(nodes)
    renew_across_a_kill(nodes, leader)

    nodes.remove(leader)
    run_until(nodes, lambda: all(node.leader() is None and len(node.view().members) == 2 for node in nodes))
    print("the silent leader expired")
    successor = race(nodes)

    print("stepped down:", bool(successor.store.delete_leader(successor.view().leader)))
    run_until(nodes, lambda: all(node.leader() is None for node in nodes))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
