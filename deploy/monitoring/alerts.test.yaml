# For `promtool test rules`. Each case has series that must raise the alert, and mostly others that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- interval: 1m
  input_series:
  - {series: 'fairway_jobs{state="waiting"}', values: 1+0x10 stale}
  alert_rule_test:
  - {eval_time: 10m, alertname: FairwayMetricsMissing, exp_alerts: []}
  - eval_time: 17m
    alertname: FairwayMetricsMissing
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: Fairway cannot be scraped, so none of its other alerts can fire.
- interval: 1m
  input_series:
  - {series: 'fairway_last_cycle_age_seconds{cluster="lab",instance="a"}', values: 0+60x10}
  - {series: 'fairway_last_cycle_age_seconds{cluster="lab",instance="b"}', values: 0+60x10}
  - {series: 'fairway_last_cycle_age_seconds{cluster="edge"}', values: 1+0x10}
  alert_rule_test:
  - {eval_time: 3m, alertname: FairwayCycleStalled, exp_alerts: []}
  - eval_time: 6m
    alertname: FairwayCycleStalled
    exp_alerts:
    - exp_labels: {severity: critical, cluster: lab}
      exp_annotations:
        summary: No control cycle is reaching lab, so nothing starts or stops there.
- interval: 1m
  input_series:
  - {series: 'fairway_cycle_failing{cluster="lab"}', values: 1+0x10}
  - {series: 'fairway_cycle_failing{cluster="edge"}', values: 1 1 0 1 1 0 1 1}
  alert_rule_test:
  - eval_time: 6m
    alertname: FairwayCycleFailing
    exp_alerts:
    - exp_labels: {severity: critical, cluster: lab}
      exp_annotations:
        summary: The cycles of lab fail. The overview has the cause.
- interval: 1m
  input_series:
  - {series: 'fairway_cycle_duration_seconds{cluster="lab"}', values: 20+0x20}
  - {series: 'fairway_cycle_duration_seconds{cluster="edge"}', values: 1+0x8 40 1+0x10}
  alert_rule_test:
  - eval_time: 15m
    alertname: FairwayCycleSlow
    exp_alerts:
    - exp_labels: {severity: warning, cluster: lab}
      exp_annotations:
        summary: A cycle of lab takes over half of its lease's 30 s.
- interval: 1m
  input_series:
  - {series: 'fairway_telemetry_up{cluster="lab"}', values: 0+0x15}
  - {series: 'fairway_telemetry_up{cluster="edge"}', values: 1+0x15}
  alert_rule_test:
  - {eval_time: 5m, alertname: FairwayTelemetryDown, exp_alerts: []}
  - eval_time: 11m
    alertname: FairwayTelemetryDown
    exp_alerts:
    - exp_labels: {severity: warning, cluster: lab}
      exp_annotations:
        summary: GPU use in lab is unknown, so idle jobs and faulty GPUs go unnoticed.
- interval: 1m
  input_series:
  - {series: 'fairway_faulty_nodes{cluster="lab"}', values: 0 1 1}
  - {series: 'fairway_faulty_nodes{cluster="edge"}', values: 0 0 0}
  alert_rule_test:
  - eval_time: 2m
    alertname: FairwayGpuFault
    exp_alerts:
    - exp_labels: {severity: warning, cluster: lab}
      exp_annotations:
        summary: A fatal XID keeps nodes of lab out of service until an admin clears it.
- interval: 1m
  input_series:
  - {series: 'fairway_tenant_sync_failed{tenant="vision",pool="h100"}', values: 1+0x15}
  - {series: 'fairway_tenant_sync_failed{tenant="speech",pool="h100"}', values: 0+0x15}
  alert_rule_test:
  - eval_time: 11m
    alertname: FairwayQuotaNotApplied
    exp_alerts:
    - exp_labels: {severity: warning, tenant: vision, pool: h100}
      exp_annotations:
        summary: The cluster refuses the quota of vision in h100.
- interval: 1m
  input_series:
  - {series: 'fairway_tenant_overdue_jobs{tenant="vision",pool="h100"}', values: 0x4 1+0x35}
  - {series: 'fairway_tenant_overdue_jobs{tenant="speech",pool="h100"}', values: 1+0x20 0x20}
  alert_rule_test:
  - {eval_time: 30m, alertname: FairwayGuaranteeNotMet, exp_alerts: []}
  - eval_time: 40m
    alertname: FairwayGuaranteeNotMet
    exp_alerts:
    - exp_labels: {severity: warning, tenant: vision, pool: h100}
      exp_annotations:
        summary: vision has waited over 30 min in h100, though it is inside its guarantee.
- interval: 1m
  input_series:
  - {series: 'fairway_tenant_lost_gpu_seconds_total{tenant="vision",pool="h100"}', values: 0+3600x60}
  - {series: 'fairway_tenant_lost_gpu_seconds_total{tenant="speech",pool="h100"}', values: 900000+60x60}
  alert_rule_test:
  - eval_time: 60m
    alertname: FairwayWorkLost
    exp_alerts:
    - exp_labels: {severity: warning, tenant: vision, pool: h100}
      exp_annotations:
        summary: Stops cost vision over 50 GPU-hours in h100 in an hour. Do its jobs save on notice?
- interval: 1m
  input_series:
  - {series: 'fairway_tenant_idle_gpus{tenant="vision",pool="h100"}', values: 8+0x130}
  - {series: 'fairway_tenant_idle_gpus{tenant="speech",pool="h100"}', values: 1+0x130}
  alert_rule_test:
  - {eval_time: 60m, alertname: FairwayGpusIdle, exp_alerts: []}
  - eval_time: 125m
    alertname: FairwayGpusIdle
    exp_alerts:
    - exp_labels: {severity: info, tenant: vision, pool: h100}
      exp_annotations:
        summary: vision has left 8 or more GPUs idle in h100 for two hours.
- interval: 1m
  input_series:
  - {series: 'fairway_failed_layout_changes{cluster="lab"}', values: 0 1}
  - {series: 'fairway_failed_layout_changes{cluster="edge"}', values: 0 0}
  alert_rule_test:
  - eval_time: 1m
    alertname: FairwayLayoutChangeFailed
    exp_alerts:
    - exp_labels: {severity: warning, cluster: lab}
      exp_annotations:
        summary: A layout change in lab has failed, and keeps its node closed.
