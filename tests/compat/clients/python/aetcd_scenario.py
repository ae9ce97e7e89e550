"""Uses aetcd, a gRPC client, and prints what it sees. clients_test.go judges the lines."""

import asyncio
import sys
from urllib.parse import urlsplit

from aetcd.client import Client

LASTING_TTL_SECONDS = 600


async def keys(client: Client) -> None:
    print("members:", len([member async for member in client.members()]))
    print("version:", (await client.status()).version.rpartition(".")[0])
    await client.put(b"fruit/a", b"apple")
    await client.put(b"fruit/b", b"banana")
    fruit = await client.get_prefix(b"fruit/", sort_order="descend")
    print("range:", *(entry.value.decode() for entry in fruit))
    for _ in range(2):
        print("swapped:", await client.replace(b"fruit/a", b"apple", b"apricot"))
    print("deleted:", (await client.delete_prefix(b"fruit/")).deleted)


async def failover(client: Client) -> None:
    events = aiter(await client.watch(b"job"))

    async def print_event() -> None:
        event = await anext(events)
        print("event:", event.kind, f"{event.kv.key.decode()}={event.kv.value.decode()}")

    lease = await client.lease(LASTING_TTL_SECONDS)
    await client.put(b"job", b"queued", lease=lease)
    await print_event()
    holder, waiter = (client.lock(b"door", ttl=LASTING_TTL_SECONDS) for _ in range(2))
    print("locked:", await holder.acquire(), await waiter.acquire(timeout=0))
    waiting = asyncio.create_task(waiter.acquire(timeout=LASTING_TTL_SECONDS))

    await asyncio.to_thread(input, "kill the leader\n")

    print("renewed:", (await lease.refresh()).TTL)
    print("attached:", *(key.decode() for key in await lease.keys()))
    await lease.revoke()
    await print_event()
    print("lock waits:", not waiting.done())
    await holder.release()
    print("lock passed:", await waiting)


async def main(endpoint: str) -> None:
    url = urlsplit(endpoint)
    assert url.hostname and url.port
    async with Client(url.hostname, url.port, options={"grpc.enable_http_proxy": 0}) as client:
        await keys(client)
        await failover(client)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
