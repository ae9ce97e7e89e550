# One of three members on one machine: quorate --config-file config/member-3.yaml
name: member-3
data-dir: member-3.etcd
listen-client-urls: http://127.0.0.1:32379
listen-peer-urls: http://127.0.0.1:32380
initial-advertise-peer-urls: http://127.0.0.1:32380
initial-cluster: member-1=http://127.0.0.1:12380,member-2=http://127.0.0.1:22380,member-3=http://127.0.0.1:32380
initial-cluster-token: local-cluster
