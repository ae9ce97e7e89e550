# Each case has one series that must raise its alert, and others that must not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="etcd",instance="a"}', values: 0x30}
      - {series: 'up{job="etcd",instance="b"}', values: 1x30}
      - {series: 'up{job="web",instance="c"}', values: 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateMemberDown
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations: {summary: "The member does not answer. Start it, or replace it."}
  - interval: 1m
    input_series:
      - {series: 'up{job="etcd-1",instance="a"}', values: 0x30}
      - {series: 'up{job="etcd-1",instance="b"}', values: 0x30}
      - {series: 'up{job="etcd-1",instance="c"}', values: 1x30}
      - {series: 'up{job="etcd-2",instance="a"}', values: 0x30}
      - {series: 'up{job="etcd-2",instance="b"}', values: 1x30}
      - {series: 'up{job="etcd-2",instance="c"}', values: 1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateQuorumLost
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd-1}
            exp_annotations: {summary: "No majority of the members is up. See docs/recovery.md."}
  - interval: 1m
    input_series:
      - {series: 'etcd_server_has_leader{instance="a"}', values: 0x30}
      - {series: 'etcd_server_has_leader{instance="b"}', values: 1x19 0}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The member knows no leader. Check that it reaches its peers."}
  - interval: 1m
    input_series:
      - {series: 'etcd_server_leader_changes_seen_total{instance="a"}', values: 0+1x30}
      - {series: 'etcd_server_leader_changes_seen_total{instance="b"}', values: 7x15 8x15}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateLeaderKeepsChanging
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Elections are frequent. Look for a slow disk, link or CPU."}
  - interval: 1m
    input_series:
      - {series: 'etcd_debugging_server_alarms{job="etcd",instance="a",server_id="ab",alarm_type="NOSPACE"}', values: 1x30}
      - {series: 'etcd_debugging_server_alarms{job="etcd",instance="b",server_id="ab",alarm_type="NOSPACE"}', values: 1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateAlarm
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd, server_id: ab, alarm_type: NOSPACE}
            exp_annotations: {summary: "An alarm bars writes. See docs/maintenance.md."}
  - interval: 1m
    input_series:
      - {series: 'etcd_mvcc_db_total_size_in_use_in_bytes{instance="a"}', values: 81x30}
      - {series: 'etcd_server_quota_backend_bytes{instance="a"}', values: 100x30}
      - {series: 'etcd_mvcc_db_total_size_in_use_in_bytes{instance="b"}', values: 79x30}
      - {series: 'etcd_server_quota_backend_bytes{instance="b"}', values: 100x30}
      - {series: 'etcd_mvcc_db_total_size_in_use_in_bytes{instance="c"}', values: 81x30}
      - {series: 'etcd_server_quota_backend_bytes{instance="c"}', values: -1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateQuotaNearlyUsed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Over 80% of the quota is used. Compact, or raise it."}
  - interval: 1m
    input_series:
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{instance="a",le="0.01"}', values: 0+0x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{instance="a",le="1"}', values: 0+9x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+9x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{instance="b",le="0.01"}', values: 0+9x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{instance="b",le="1"}', values: 0+9x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{instance="b",le="+Inf"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateSlowDisk
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Syncing the log takes over 100 ms. Give it a faster disk."}
  - interval: 1m
    input_series:
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{instance="a",To="c",le="0.01"}', values: 0+0x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{instance="a",To="c",le="1"}', values: 0+9x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{instance="a",To="c",le="+Inf"}', values: 0+9x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{instance="b",To="c",le="0.01"}', values: 0+9x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{instance="b",To="c",le="1"}', values: 0+9x30}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{instance="b",To="c",le="+Inf"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateSlowPeer
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, To: c}
            exp_annotations: {summary: "A round trip to a peer takes over 150 ms. Check the link."}
  - interval: 1m
    input_series:
      - {series: 'quorate_actor_mailbox_wait_seconds_bucket{instance="a",actor="store",le="0.01"}', values: 0+0x30}
      - {series: 'quorate_actor_mailbox_wait_seconds_bucket{instance="a",actor="store",le="1"}', values: 0+9x30}
      - {series: 'quorate_actor_mailbox_wait_seconds_bucket{instance="a",actor="store",le="+Inf"}', values: 0+9x30}
      - {series: 'quorate_actor_mailbox_wait_seconds_bucket{instance="b",actor="store",le="0.01"}', values: 0+9x30}
      - {series: 'quorate_actor_mailbox_wait_seconds_bucket{instance="b",actor="store",le="1"}', values: 0+9x30}
      - {series: 'quorate_actor_mailbox_wait_seconds_bucket{instance="b",actor="store",le="+Inf"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateActorBehind
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, actor: store}
            exp_annotations: {summary: "Messages wait over 100 ms for an actor. The member is short of CPU."}
  - interval: 1m
    input_series:
      - {series: 'grpc_server_handled_total{job="etcd",instance="a",grpc_service="etcdserverpb.KV",grpc_type="unary",grpc_code="OK"}', values: 0+90x30}
      - {series: 'grpc_server_handled_total{job="etcd",instance="a",grpc_service="etcdserverpb.KV",grpc_type="unary",grpc_code="Unavailable"}', values: 0+10x30}
      - {series: 'grpc_server_handled_total{job="etcd",instance="b",grpc_service="etcdserverpb.KV",grpc_type="unary",grpc_code="OK"}', values: 0+90x30}
      - {series: 'grpc_server_handled_total{job="etcd",instance="b",grpc_service="etcdserverpb.KV",grpc_type="unary",grpc_code="NotFound"}', values: 0+10x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd, instance: a}
            exp_annotations: {summary: "Over 5% of calls fail. Run quorate check cluster."}
  - interval: 1m
    input_series:
      - {series: 'quorate_tls_certificate_expiry_timestamp_seconds{file="a"}', values: 86400x30}
      - {series: 'quorate_tls_certificate_expiry_timestamp_seconds{file="b"}', values: 8640000x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, file: a}
            exp_annotations: {summary: "A certificate expires within 14 days. Replace the file; no restart is needed."}
  - interval: 1m
    input_series:
      - {series: 'quorate_standby_lag_revisions{instance="a"}', values: 20000x30}
      - {series: 'quorate_standby_source_up{instance="b"}', values: 0x30}
      - {series: 'quorate_standby_phase{instance="b",phase="primary"}', values: 0x30}
      - {series: 'quorate_standby_source_up{instance="c"}', values: 0x30}
      - {series: 'quorate_standby_phase{instance="c",phase="primary"}', values: 1x30}
      - {series: 'quorate_standby_source_moved{instance="b"}', values: 0x30}
      - {series: 'quorate_standby_source_moved{instance="c"}', values: 1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateStandbyBehind
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The standby is far behind its source, or cannot follow it. Run quorate standby status."}
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "The standby is far behind its source, or cannot follow it. Run quorate standby status."}
      - eval_time: 20m
        alertname: QuorateFormerSourceMoved
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations: {summary: "The cluster that this one took over from has taken writes since. Stop it, and move its clients."}
  - interval: 1m
    input_series:
      - {series: 'quorate_backup_interval_seconds{job="a"}', values: 10x30}
      - {series: 'quorate_backup_last_saved_timestamp_seconds{job="a"}', values: 60x30}
      - {series: 'quorate_backup_last_break_timestamp_seconds{job="a"}', values: 0x30}
      - {series: 'quorate_backup_interval_seconds{job="b"}', values: 10x30}
      - {series: 'quorate_backup_last_saved_timestamp_seconds{job="b"}', values: 0+60x30}
      - {series: 'quorate_backup_last_break_timestamp_seconds{job="b"}', values: 60x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuorateBackupBehind
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations: {summary: "The continuous backup lacks the latest changes. The leader's log says why."}
      - eval_time: 20m
        alertname: QuorateBackupBroken
        exp_alerts:
          - exp_labels: {severity: warning, job: b}
            exp_annotations: {summary: "Some moments cannot be restored. Run quorate backup list."}
  - interval: 1m
    input_series:
      - {series: 'quorate_prefix_quota_max{job="a", prefix="/shop/", measure="keys"}', values: 100x30}
      - {series: 'quorate_prefix_quota_used{job="a", prefix="/shop/", measure="keys"}', values: 80x30}
      - {series: 'quorate_prefix_quota_max{job="a", prefix="/blog/", measure="keys"}', values: 100x30}
      - {series: 'quorate_prefix_quota_used{job="a", prefix="/blog/", measure="keys"}', values: 79x30}
      - {series: 'grpc_server_handled_total{job="a", instance="limited", grpc_service="etcdserverpb.KV", grpc_type="unary", grpc_code="ResourceExhausted"}', values: 0+60x30}
      - {series: 'quorate_limit_refusals_total{job="a", instance="limited", measure="keys"}', values: 0+60x30}
      - {series: 'grpc_server_handled_total{job="a", instance="overloaded", grpc_service="etcdserverpb.KV", grpc_type="unary", grpc_code="ResourceExhausted"}', values: 0+60x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: QuoratePrefixQuotaFilling
        exp_alerts:
          - exp_labels: {severity: warning, job: a, prefix: /shop/, measure: keys}
            exp_annotations: {summary: "A prefix has used 80% of its quota. Run quorate limit list."}
      - eval_time: 20m
        alertname: QuorateCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: a, instance: overloaded}
            exp_annotations: {summary: "Over 5% of calls fail. Run quorate check cluster."}
