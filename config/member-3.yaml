# One of three members on one machine, with mutual TLS. Make the certificates first:
#   config/certificates certs 127.0.0.1
#   quorate --config-file config/member-3.yaml
name: member-3
data-dir: member-3.etcd
listen-client-urls: https://127.0.0.1:32379
listen-peer-urls: https://127.0.0.1:32380
initial-advertise-peer-urls: https://127.0.0.1:32380
initial-cluster: member-1=https://127.0.0.1:12380,member-2=https://127.0.0.1:22380,member-3=https://127.0.0.1:32380
initial-cluster-token: local-cluster
auto-compaction-retention: 1h
client-transport-security:
  cert-file: certs/member.crt
  key-file: certs/member.key
  trusted-ca-file: certs/ca.crt
  client-cert-auth: true
peer-transport-security:
  cert-file: certs/member.crt
  key-file: certs/member.key
  trusted-ca-file: certs/ca.crt
  client-cert-auth: true
