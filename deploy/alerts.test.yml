# promtool test rules deploy/alerts.test.yml
# Samples are a minute apart. In each test, the instance "ok" comes close to the rule and must stay quiet.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tidegate",instance="bad"}', values: 1 0 0 0}
      - {series: 'up{job="tidegate",instance="ok"}', values: 1 0 1 0}
      - {series: 'up{job="other",instance="ok"}', values: 0 0 0 0}
      - {series: 'tidegate_redis_up{instance="bad"}', values: 1 0 0 0}
      - {series: 'tidegate_redis_up{instance="ok"}', values: 1 0 1 0}
    alert_rule_test:
      - alertname: TidegateDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: tidegate, instance: bad}
            exp_annotations: &down {summary: A daemon cannot be scraped. Senders that never resend are losing data.}
      # By now the targets have vanished altogether.
      - alertname: TidegateDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: tidegate}
            exp_annotations: *down
      - alertname: TidegateRedisDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "Redis is unavailable. Writes go to the spool, or are refused without one."}

  - interval: 1m
    input_series:
      - {series: 'tidegate_spool_bytes{instance="bad"}', values: 10+5x16}
      - {series: 'tidegate_spool_max_bytes{instance="bad"}', values: 100x16}
      - {series: 'tidegate_spool_bytes{instance="ok"}', values: 80x7 0 80x7}
      - {series: 'tidegate_spool_max_bytes{instance="ok"}', values: 100x16}
      - {series: 'tidegate_spool_bytes{instance="no spool"}', values: 0x16}
      - {series: 'tidegate_spool_max_bytes{instance="no spool"}', values: 0x16}
    alert_rule_test:
      - alertname: TidegateSpoolNotEmptying
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "Points have been waiting in the spool, where queries do not see them."}
      - alertname: TidegateSpoolNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: The spool is 90% full. Restore Redis or raise spool.max_size.}

  - interval: 1m
    input_series:
      - {series: 'tidegate_spool_damaged_records_total{instance="bad"}', values: 0x18 1 1}
      - {series: 'tidegate_spool_damaged_records_total{instance="new"}', values: _x19 1 1}
      - {series: 'tidegate_process_start_time_seconds{instance="new"}', values: _x19 1100 1100}
      - {series: 'tidegate_spool_damaged_records_total{instance="ok"}', values: 1x20}
      - {series: 'tidegate_process_start_time_seconds{instance="ok"}', values: 0x20}
    alert_rule_test:
      - alertname: TidegateSpoolDamaged
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: &damaged {summary: Damaged spool records were skipped. Check the disk.}
          - exp_labels: {severity: critical, instance: new}
            exp_annotations: *damaged

  - interval: 1m
    input_series:
      - {series: 'tidegate_points_refused_total{instance="bad",protocol="json",reason="overload"}', values: 0+9x20}
      - {series: 'tidegate_points_refused_total{instance="bad",protocol="json",reason="malformed"}', values: 0+9x20}
      - {series: 'tidegate_points_refused_total{instance="ok",protocol="json",reason="overload"}', values: 0x18 9 9}
      - {series: 'tidegate_points_refused_total{instance="ok",protocol="json",reason="malformed"}', values: 0x18 9 9}
      - {series: 'tidegate_points_corrected_total{instance="bad",protocol="json"}', values: 0+9x20}
      - {series: 'tidegate_points_corrected_total{instance="ok",protocol="json"}', values: 0x18 9 9}
      - {series: 'tidegate_udp_dropped_datagrams_total{instance="bad"}', values: 0+9x20}
      - {series: 'tidegate_udp_dropped_datagrams_total{instance="ok"}', values: 0x18 9 9}
      - {series: 'tidegate_connections_refused_total{instance="bad"}', values: 0+9x20}
      - {series: 'tidegate_connections_refused_total{instance="ok"}', values: 0x18 9 9}
    alert_rule_test:
      - alertname: TidegateRefusingWrites
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: overload}
            exp_annotations: {summary: Good points are being refused (overload). Senders that never resend are losing data.}
      - alertname: TidegateRejectingPoints
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, protocol: json, reason: malformed}
            exp_annotations: {summary: Points from json are being rejected (malformed). The log has examples.}
      - alertname: TidegateCorrectingClocks
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, protocol: json}
            exp_annotations: {summary: A sender has a wrong clock or time unit. The log names its series.}
      - alertname: TidegateDroppingDatagrams
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: UDP datagrams arrive faster than they can be stored.}
      - alertname: TidegateRefusingConnections
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: Connections are being refused. Raise limits.connections or add a daemon.}

  - interval: 1m
    input_series:
      - {series: 'tidegate_job_lag_seconds{instance="a",task="rollup"}', values: 900x20}
      - {series: 'tidegate_job_lag_seconds{instance="b",task="rollup"}', values: 890x20}
      - {series: 'tidegate_job_lag_seconds{instance="a",task="fold"}', values: 900x10 0x10}
      - {series: 'tidegate_job_failures_total{instance="a",task="rollup"}', values: 0+1x20}
      - {series: 'tidegate_job_failures_total{instance="a",task="fold"}', values: 0 1x19}
      - {series: 'tidegate_job_failures_total{instance="b",task="rollup"}', values: 0+1x20}
      - {series: 'tidegate_redis_up{instance="a"}', values: 1x20}
      - {series: 'tidegate_redis_up{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: TidegateJobLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, task: rollup}
            exp_annotations: {summary: The rollup job is 15m 0s behind. Queries are slower until it catches up.}
      - alertname: TidegateJobFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, task: rollup}
            exp_annotations: {summary: The rollup job keeps failing. The log has the cause.}

  - interval: 1m
    input_series:
      - {series: 'tidegate_job_lag_seconds{instance="a",task="archive"}', values: 2400+60x30}
      - {series: 'tidegate_job_lag_seconds{instance="b",task="archive"}', values: 2395+60x30}
    alert_rule_test:
      - {alertname: TidegateArchiveBehind, eval_time: 20m}
      - {alertname: TidegateJobLagging, eval_time: 30m}
      - alertname: TidegateArchiveBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, task: archive}
            exp_annotations: {summary: The archive is 1h 10m 0s behind. Old days stay in Redis meanwhile.}

  # Daemons "a" and "b" both watch the node "bad".
  - interval: 1m
    input_series:
      - {series: 'tidegate_redis_memory_used_bytes{instance="a",node="bad"}', values: 100x6}
      - {series: 'tidegate_redis_memory_limit_bytes{instance="a",node="bad"}', values: 100x6}
      - {series: 'tidegate_redis_memory_used_bytes{instance="b",node="bad"}', values: 100x6}
      - {series: 'tidegate_redis_memory_limit_bytes{instance="b",node="bad"}', values: 100x6}
      - {series: 'tidegate_redis_memory_used_bytes{instance="a",node="ok"}', values: 85x6}
      - {series: 'tidegate_redis_memory_limit_bytes{instance="a",node="ok"}', values: 100x6}
      - {series: 'tidegate_redis_memory_used_bytes{instance="a",node="no limit"}', values: 75x6}
      - {series: 'tidegate_redis_memory_limit_bytes{instance="a",node="no limit"}', values: 0x6}
      - {series: 'tidegate_points_lost_total{instance="a"}', values: 0x5 3}
      - {series: 'tidegate_points_lost_total{instance="b"}', values: 3x6}
      - {series: 'tidegate_redis_eviction_risk{instance="a",node="bad"}', values: 1x6}
      - {series: 'tidegate_redis_eviction_risk{instance="b",node="bad"}', values: 1x6}
      - {series: 'tidegate_redis_eviction_risk{instance="a",node="ok"}', values: 0x6}
      - {series: 'tidegate_redis_evicted_keys_total{instance="a",node="bad"}', values: 0x5 3}
      - {series: 'tidegate_redis_evicted_keys_total{instance="b",node="bad"}', values: 0x5 3}
      - {series: 'tidegate_redis_evicted_keys_total{instance="a",node="ok"}', values: 3x6}
    alert_rule_test:
      - alertname: TidegateRedisMemoryHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: Redis uses 100% of storage.max_memory. Add memory or shorten retention.}
      - alertname: TidegateRedisFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: bad}
            exp_annotations: {summary: "Redis is at storage.max_memory, so writes go to the spool or are refused."}
      - alertname: TidegateRedisLostPoints
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Redis lost acknowledged points in a restart or a failover, and they could not be sent again.
      - alertname: TidegateRedisMayEvict
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: Redis may evict stored points. Set maxmemory-policy to noeviction.}
      - alertname: TidegateRedisEvicting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: bad}
            exp_annotations: {summary: "Redis has evicted keys, so stored points may be gone."}
