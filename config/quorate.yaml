# One member, for clients on this machine. `quorate --help` lists every key.
name: default
data-dir: /var/lib/quorate
listen-client-urls: http://127.0.0.1:2379
listen-peer-urls: http://127.0.0.1:2380
initial-advertise-peer-urls: http://127.0.0.1:2380
# Without compaction, history grows until the quota stops all writes.
auto-compaction-retention: 1h
