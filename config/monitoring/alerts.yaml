# Prometheus alert rules. They expect one job for each cluster, with "etcd" or "quorate" in its name.
# Test them with: promtool test rules config/monitoring/alerts_test.yaml
groups:
  - name: quorate
    rules:
      - alert: QuorateMemberDown
        expr: up{job=~".*(etcd|quorate).*"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The member does not answer. Start it, or replace it.
      - alert: QuorateQuorumLost
        expr: 2 * sum by (job) (up{job=~".*(etcd|quorate).*"}) <= count by (job) (up{job=~".*(etcd|quorate).*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No majority of the members is up. See docs/recovery.md.
      - alert: QuorateNoLeader
        expr: etcd_server_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The member knows no leader. Check that it reaches its peers.
      - alert: QuorateLeaderKeepsChanging
        expr: increase(etcd_server_leader_changes_seen_total[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: Elections are frequent. Look for a slow disk, link or CPU.
      - alert: QuorateAlarm
        expr: max by (job, server_id, alarm_type) (etcd_debugging_server_alarms) == 1
        labels: {severity: critical}
        annotations:
          summary: An alarm bars writes. See docs/maintenance.md.
      - alert: QuorateQuotaNearlyUsed
        expr: etcd_mvcc_db_total_size_in_use_in_bytes / (etcd_server_quota_backend_bytes > 0) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 80% of the quota is used. Compact, or raise it.
      - alert: QuorateSlowDisk
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Syncing the log takes over 100 ms. Give it a faster disk.
      - alert: QuorateSlowPeer
        expr: histogram_quantile(0.99, rate(etcd_network_peer_round_trip_time_seconds_bucket[5m])) > 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A round trip to a peer takes over 150 ms. Check the link.
      - alert: QuorateActorBehind
        expr: histogram_quantile(0.99, rate(quorate_actor_mailbox_wait_seconds_bucket{actor=~"raft_node|applier|store|lessor"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Messages wait over 100 ms for an actor. The member is short of CPU.
      - alert: QuorateCallsFailing
        expr: |
          (sum by (job, instance) (rate(grpc_server_handled_total{grpc_service=~"etcdserverpb.*", grpc_type="unary", grpc_code=~"Unknown|Unavailable|Internal|DataLoss|DeadlineExceeded|ResourceExhausted"}[5m]))
            - (sum by (job, instance) (rate(quorate_limit_refusals_total{measure!="watchers"}[5m])) or 0 * max by (job, instance) (grpc_server_handled_total)))
            / sum by (job, instance) (rate(grpc_server_handled_total{grpc_service=~"etcdserverpb.*", grpc_type="unary"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of calls fail. Run quorate check cluster.
      - alert: QuorateCertificateExpiring
        expr: quorate_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: A certificate expires within 14 days. Replace the file; no restart is needed.
      - alert: QuorateStandbyBehind
        expr: quorate_standby_lag_revisions > 10000 or (quorate_standby_source_up == 0 and ignoring (phase) quorate_standby_phase{phase="primary"} == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The standby is far behind its source, or cannot follow it. Run quorate standby status.
      - alert: QuorateFormerSourceMoved
        expr: quorate_standby_source_moved == 1
        labels: {severity: critical}
        annotations:
          summary: The cluster that this one took over from has taken writes since. Stop it, and move its clients.
      - alert: QuorateBackupBehind
        expr: min by (job) (time() - quorate_backup_last_saved_timestamp_seconds - 3 * quorate_backup_interval_seconds) > 60
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The continuous backup lacks the latest changes. The leader's log says why.
      - alert: QuorateBackupBroken
        expr: min by (job) (time() - (quorate_backup_last_break_timestamp_seconds > 0)) < 3600
        labels: {severity: warning}
        annotations:
          summary: Some moments cannot be restored. Run quorate backup list.
      - alert: QuorateEncryptionUnfinished
        expr: quorate_encryption_stale_files > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Some data is still under an old key, or in the clear. Run quorate check cluster.
      - alert: QuoratePrefixQuotaFilling
        expr: max by (job, prefix, measure) (quorate_prefix_quota_used / quorate_prefix_quota_max) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A prefix has used 80% of its quota. Run quorate limit list.
