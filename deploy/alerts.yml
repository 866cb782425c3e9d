# Prometheus alert rules, for a scrape job named tidegate. "critical" means that data is being lost, or soon will be.
# docs/run/runbook.md has the remedy for each.
groups:
  - name: tidegate
    rules:
      - alert: TidegateDown
        expr: up{job="tidegate"} == 0 or absent(up{job="tidegate"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A daemon cannot be scraped. Senders that never resend are losing data.

      - alert: TidegateRedisDown
        expr: tidegate_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Redis is unavailable. Writes go to the spool, or are refused without one.

      - alert: TidegateSpoolNotEmptying
        expr: tidegate_spool_bytes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Points have been waiting in the spool, where queries do not see them.

      - alert: TidegateSpoolNearlyFull
        expr: tidegate_spool_bytes / tidegate_spool_max_bytes > 0.8
        labels: {severity: critical}
        annotations:
          summary: The spool is {{ $value | humanizePercentage }} full. Restore Redis or raise spool.max_size.

      - alert: TidegateSpoolDamaged
        # Damage is mostly found at start-up, before a first scrape could give increase() a zero to start from.
        expr: >-
          increase(tidegate_spool_damaged_records_total[15m]) > 0
          or (tidegate_spool_damaged_records_total > 0 and time() - tidegate_process_start_time_seconds < 900)
        labels: {severity: critical}
        annotations:
          summary: Damaged spool records were skipped. Check the disk.

      - alert: TidegateRefusingWrites
        expr: sum without (protocol) (rate(tidegate_points_refused_total{reason=~"overload|unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Good points are being refused ({{ $labels.reason }}). Senders that never resend are losing data.

      - alert: TidegateDroppingDatagrams
        expr: rate(tidegate_udp_dropped_datagrams_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: UDP datagrams arrive faster than they can be stored.

      - alert: TidegateRefusingConnections
        expr: rate(tidegate_connections_refused_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections are being refused. Raise limits.connections or add a daemon.

      - alert: TidegateRejectingPoints
        expr: rate(tidegate_points_refused_total{reason!~"overload|unavailable"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Points from {{ $labels.protocol }} are being rejected ({{ $labels.reason }}). The log has examples.

      - alert: TidegateCorrectingClocks
        expr: rate(tidegate_points_corrected_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A sender has a wrong clock or time unit. The log names its series.

      # Any daemon may do a job's work, so all of them report the same lag.
      - alert: TidegateJobLagging
        expr: max without (instance, pod) (tidegate_job_lag_seconds{task!="archive"}) > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.task }} job is {{ $value | humanizeDuration }} behind. Queries are slower until it catches up.

      - alert: TidegateJobFailing
        # While Redis is down every job fails, and that has its own alert.
        expr: increase(tidegate_job_failures_total[10m]) > 0 and ignoring (task) tidegate_redis_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.task }} job keeps failing. The log has the cause.

      - alert: TidegateArchiveBehind
        expr: max without (instance, pod) (tidegate_job_lag_seconds{task="archive"}) > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The archive is {{ $value | humanizeDuration }} behind. Old days stay in Redis meanwhile.

      - alert: TidegateRedisLostPoints
        expr: increase(tidegate_points_lost_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis lost acknowledged points in a restart or a failover, and they could not be sent again.

      # Every daemon reports the same nodes, so these four speak once for each node.
      - alert: TidegateRedisMemoryHigh
        expr: max without (instance, pod) (tidegate_redis_memory_used_bytes / (tidegate_redis_memory_limit_bytes > 0)) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis uses {{ $value | humanizePercentage }} of storage.max_memory. Add memory or shorten retention.

      - alert: TidegateRedisFull
        # A write is refused a little before the limit if it is large, so the errors count as well as the level.
        expr: >-
          max without (instance, pod) (tidegate_redis_memory_used_bytes / (tidegate_redis_memory_limit_bytes > 0)) >= 1
          or sum without (instance, pod, kind) (rate(tidegate_redis_errors_total{kind="full"}[2m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis is at storage.max_memory, so writes go to the spool or are refused.

      - alert: TidegateRedisMayEvict
        expr: max without (instance, pod) (tidegate_redis_eviction_risk) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis may evict stored points. Set maxmemory-policy to noeviction.

      - alert: TidegateRedisEvicting
        expr: max without (instance, pod) (increase(tidegate_redis_evicted_keys_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis has evicted keys, so stored points may be gone.
