// Uses etcd3 and prints what it sees. clients_test.go judges the lines and limits each wait.

import { log } from "node:console";
import { on, once } from "node:events";
import process from "node:process";
import { Etcd3, EtcdLockFailedError } from "etcd3";

const lastingTtlSeconds = 600;
const client = new Etcd3({ hosts: process.argv.slice(2) });

async function keys() {
  log(`members: ${(await client.cluster.memberList({})).members.length}`);
  const fruit = client.namespace("fruit/");
  await fruit.put("a").value("apple");
  await fruit.put("b").value("banana");
  log(`range: ${JSON.stringify(await client.getAll().prefix("fruit/").strings())}`);
  for (let attempt = 0; attempt < 2; attempt++) {
    const swap = fruit.if("a", "Value", "==", "apple").then(fruit.put("a").value("apricot"));
    log(`swapped: ${(await swap.commit()).succeeded}`);
  }
}

async function conflictingIncrements() {
  const count = 5;
  const increment = () =>
    client.stm({ retries: count }).transact(async (txn) => txn.put("tally").value((await txn.get("tally").number()) + 1));
  await client.put("tally").value(0);
  await Promise.all(Array.from({ length: count }, increment));
  log(`tally: ${await client.get("tally").number()}`);
}

// The library retries a call only if its failure is known to be harmless, so an application meets
// the killed member now and then, and has to try again.
async function persist(call) {
  for (;;) {
    try {
      return await call();
    } catch (error) {
      if (!/UNAVAILABLE|circuit breaker/.test(error.message)) throw error;
    }
  }
}

async function failover() {
  const watcher = await client.watch().key("job").create();
  const puts = on(watcher, "put");
  const deletes = on(watcher, "delete");
  const lease = client.lease(lastingTtlSeconds, { autoKeepAlive: false });
  await lease.put("job").value("queued");
  log(`put: ${(await puts.next()).value[0].value}`);

  log("kill the leader");
  await once(process.stdin, "data");

  log(`renewed: ${(await persist(() => lease.keepaliveOnce())).TTL}`);
  await persist(() => lease.revoke());
  log(`deleted: ${(await deletes.next()).value[0].key}`);
  await watcher.cancel();
}

async function lock() {
  const held = await client.lock("door").acquire();
  const refusal = await client.lock("door").acquire().catch((error) => error);
  log(`lock refused: ${refusal instanceof EtcdLockFailedError}`);
  await held.release();
  log(`lock passed: ${await client.lock("door").do(() => true)}`);
}

async function election() {
  const chair = client.election("chair", lastingTtlSeconds);
  const ann = await chair.campaign("ann").wait();
  const bob = chair.campaign("bob");
  const succession = bob.wait();
  log(`elected: ${await chair.leader()}`);
  await ann.resign();
  await succession;
  log(`elected: ${await chair.leader()}`);
  await bob.resign();
}

await keys();
await conflictingIncrements();
await lock();
await election();
await failover();
client.close();
// The input and the library's reconnection timers would keep Node running.
process.exit();
