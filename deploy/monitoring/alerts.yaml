# Prometheus rules. Every web process gives the same figures, so each rule first takes the largest of its copies.
# Those that name a tenant need a scrape that sends FAIRWAY_METRICS_TOKEN.
groups:
- name: fairway
  rules:
  - alert: FairwayMetricsMissing
    expr: absent(fairway_jobs)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Fairway cannot be scraped, so none of its other alerts can fire.
  - alert: FairwayCycleStalled
    expr: max by (cluster) (fairway_last_cycle_age_seconds) > 120
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No control cycle is reaching {{ $labels.cluster }}, so nothing starts or stops there.
  - alert: FairwayCycleFailing
    expr: max by (cluster) (fairway_cycle_failing) == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The cycles of {{ $labels.cluster }} fail. The overview has the cause.
  - alert: FairwayCycleSlow
    expr: max by (cluster) (avg_over_time(fairway_cycle_duration_seconds[10m])) > 15
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A cycle of {{ $labels.cluster }} takes over half of its lease's 30 s.
  - alert: FairwayTelemetryDown
    expr: max by (cluster) (fairway_telemetry_up) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: GPU use in {{ $labels.cluster }} is unknown, so idle jobs and faulty GPUs go unnoticed.
  - alert: FairwayGpuFault
    expr: max by (cluster) (fairway_faulty_nodes) > 0
    labels: {severity: warning}
    annotations:
      summary: A fatal XID keeps nodes of {{ $labels.cluster }} out of service until an admin clears it.
  - alert: FairwayLayoutChangeFailed
    expr: max by (cluster) (fairway_failed_layout_changes) > 0
    labels: {severity: warning}
    annotations:
      summary: A layout change in {{ $labels.cluster }} has failed, and keeps its node closed.
  - alert: FairwayQuotaNotApplied
    expr: max by (tenant, pool) (fairway_tenant_sync_failed) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The cluster refuses the quota of {{ $labels.tenant }} in {{ $labels.pool }}.
  - alert: FairwayGuaranteeNotMet
    expr: max by (tenant, pool) (fairway_tenant_overdue_jobs) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.tenant }} has waited over 30 min in {{ $labels.pool }}, though it is inside its guarantee."
  - alert: FairwayWorkLost
    expr: max by (tenant, pool) (increase(fairway_tenant_lost_gpu_seconds_total[1h])) / 3600 > 50
    labels: {severity: warning}
    annotations:
      summary: Stops cost {{ $labels.tenant }} over 50 GPU-hours in {{ $labels.pool }} in an hour. Do its jobs save on notice?
  - alert: FairwayGpusIdle
    expr: max by (tenant, pool) (fairway_tenant_idle_gpus) >= 8
    for: 2h
    labels: {severity: info}
    annotations:
      summary: "{{ $labels.tenant }} has left 8 or more GPUs idle in {{ $labels.pool }} for two hours."
