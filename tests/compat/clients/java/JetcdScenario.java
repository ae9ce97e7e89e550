import static java.nio.charset.StandardCharsets.UTF_8;

import io.etcd.jetcd.ByteSequence;
import io.etcd.jetcd.Client;
import io.etcd.jetcd.Election;
import io.etcd.jetcd.KV;
import io.etcd.jetcd.KeyValue;
import io.etcd.jetcd.election.CampaignResponse;
import io.etcd.jetcd.election.LeaderKey;
import io.etcd.jetcd.lock.LockResponse;
import io.etcd.jetcd.op.Cmp;
import io.etcd.jetcd.op.CmpTarget;
import io.etcd.jetcd.op.Op;
import io.etcd.jetcd.options.GetOption;
import io.etcd.jetcd.options.LeaseOption;
import io.etcd.jetcd.options.PutOption;
import io.etcd.jetcd.options.WatchOption;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.LinkedBlockingQueue;

/** Uses jetcd and prints what it sees. clients_test.go judges the lines and limits each wait. */
final class JetcdScenario {
    private static final long LASTING_TTL_SECONDS = 600;
    private static final long POLL_INTERVAL_MS = 10;
    private static final GetOption PREFIX = GetOption.builder().isPrefix(true).build();

    private final Client client;
    private final KV kv;

    private JetcdScenario(Client client) {
        this.client = client;
        this.kv = client.getKVClient();
    }

    public static void main(String[] endpoints) throws Exception {
        try (Client client = Client.builder().endpoints(endpoints).build()) {
            JetcdScenario scenario = new JetcdScenario(client);
            scenario.keys();
            scenario.failover();
            scenario.lock();
            scenario.election();
        }
    }

    private void keys() throws Exception {
        System.out.println("members: " + client.getClusterClient().listMember().get().getMembers().size());
        long first = kv.put(bytes("fruit/a"), bytes("apple")).get().getHeader().getRevision();
        long last = kv.put(bytes("fruit/b"), bytes("banana")).get().getHeader().getRevision();
        System.out.println("range: " + pairs("fruit/"));

        Cmp isApple = new Cmp(bytes("fruit/a"), Cmp.Op.EQUAL, CmpTarget.value(bytes("apple")));
        Op replace = Op.put(bytes("fruit/a"), bytes("apricot"), PutOption.DEFAULT);
        for (int attempt = 0; attempt < 2; attempt++) {
            System.out.println("swapped: " + kv.txn().If(isApple).Then(replace).commit().get().isSucceeded());
        }

        kv.compact(last).get();
        try {
            kv.get(bytes("fruit/a"), GetOption.builder().withRevision(first).build()).get();
        } catch (ExecutionException refusal) {
            System.out.println("compacted: " + refusal.getMessage().contains("required revision has been compacted"));
        }
    }

    private void failover() throws Exception {
        long lease = grant();
        PutOption leased = PutOption.builder().withLeaseId(lease).build();
        long revision = kv.put(bytes("job"), bytes("queued"), leased).get().getHeader().getRevision();
        BlockingQueue<String> events = new LinkedBlockingQueue<>();
        client.getWatchClient().watch(bytes("job"), WatchOption.builder().withRevision(revision).build(), response ->
            response.getEvents().forEach(event -> events.add(event.getEventType() + " " + pair(event.getKeyValue()))));
        System.out.println("event: " + events.take());

        System.out.println("kill the leader");
        System.in.read();

        System.out.println("renewed: " + client.getLeaseClient().keepAliveOnce(lease).get().getTTL());
        LeaseOption withKeys = LeaseOption.builder().withAttachedKeys().build();
        System.out.println("attached: " + client.getLeaseClient().timeToLive(lease, withKeys).get().getKeys());
        client.getLeaseClient().revoke(lease).get();
        System.out.println("event: " + events.take());
    }

    private void lock() throws Exception {
        LockResponse held = client.getLockClient().lock(bytes("door"), grant()).get();
        long lease = grant();
        CompletableFuture<LockResponse> waiter = client.getLockClient().lock(bytes("door"), lease);
        awaitKeys("door/", 2);
        System.out.println("lock waits: " + !waiter.isDone());
        client.getLockClient().unlock(held.getKey()).get();
        System.out.println("lock passed: " + waiter.get().getKey().equals(bytes("door/" + Long.toHexString(lease))));
    }

    private void election() throws Exception {
        Election election = client.getElectionClient();
        ByteSequence name = bytes("chair");
        LeaderKey ann = election.campaign(name, grant(), bytes("ann")).get().getLeader();
        CompletableFuture<CampaignResponse> bob = election.campaign(name, grant(), bytes("bob"));
        awaitKeys("chair/", 2);
        election.proclaim(ann, bytes("anne")).get();
        System.out.println("elected: " + election.leader(name).get().getKv().getValue());
        election.resign(ann).get();
        bob.get();
        System.out.println("elected: " + election.leader(name).get().getKv().getValue());
    }

    private long grant() throws Exception {
        return client.getLeaseClient().grant(LASTING_TTL_SECONDS).get().getID();
    }

    private void awaitKeys(String prefix, int count) throws Exception {
        while (pairs(prefix).size() != count) {
            Thread.sleep(POLL_INTERVAL_MS);
        }
    }

    private List<String> pairs(String prefix) throws Exception {
        return kv.get(bytes(prefix), PREFIX).get().getKvs().stream().map(JetcdScenario::pair).toList();
    }

    private static String pair(KeyValue entry) {
        return entry.getKey() + "=" + entry.getValue();
    }

    private static ByteSequence bytes(String text) {
        return ByteSequence.from(text, UTF_8);
    }
}
