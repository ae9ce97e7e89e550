# Three members to try things on, without TLS: docker compose -f config/docker/compose.yaml up
# etcdctl --endpoints=127.0.0.1:12379, Jaeger on 127.0.0.1:16686 and Prometheus on 127.0.0.1:9090.
name: quorate

x-member: &member
  build:
    context: ../..
    dockerfile: config/docker/Dockerfile
  command: [/usr/local/bin/quorate]
  restart: on-failure

x-settings: &settings
  ETCD_DATA_DIR: /var/lib/quorate
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
  ETCD_INITIAL_CLUSTER: member-1=http://member-1:2380,member-2=http://member-2:2380,member-3=http://member-3:2380
  ETCD_AUTO_COMPACTION_RETENTION: 1h
  ETCD_ENABLE_DISTRIBUTED_TRACING: "true"
  ETCD_DISTRIBUTED_TRACING_ADDRESS: jaeger:4317
  ETCD_DISTRIBUTED_TRACING_SAMPLING_RATE: "1000000"

services:
  member-1:
    <<: *member
    environment:
      <<: *settings
      ETCD_NAME: member-1
      ETCD_ADVERTISE_CLIENT_URLS: http://127.0.0.1:12379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://member-1:2380
    ports: ["127.0.0.1:12379:2379"]
    volumes: ["member-1:/var/lib/quorate"]
  member-2:
    <<: *member
    environment:
      <<: *settings
      ETCD_NAME: member-2
      ETCD_ADVERTISE_CLIENT_URLS: http://127.0.0.1:22379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://member-2:2380
    ports: ["127.0.0.1:22379:2379"]
    volumes: ["member-2:/var/lib/quorate"]
  member-3:
    <<: *member
    environment:
      <<: *settings
      ETCD_NAME: member-3
      ETCD_ADVERTISE_CLIENT_URLS: http://127.0.0.1:32379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://member-3:2380
    ports: ["127.0.0.1:32379:2379"]
    volumes: ["member-3:/var/lib/quorate"]
  jaeger:
    image: jaegertracing/jaeger:2.13.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports: ["127.0.0.1:16686:16686"]
  prometheus:
    image: prom/prometheus:v2.42.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

volumes:
  member-1:
  member-2:
  member-3:
