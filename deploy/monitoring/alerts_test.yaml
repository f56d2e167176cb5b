# For `promtool test rules`: half an hour of health, and then everything goes wrong.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'bora_ready{instance="a"}', values: 1x30 0x30}
      - {series: 'bora_requests_total{instance="a", code="OK", route="/v1/completions"}', values: 0+100x60}
      - {series: 'bora_errors_total{instance="a", code="Internal"}', values: 0x30 0+0.7x30}
      - {series: 'bora_errors_total{instance="a", code="Unavailable"}', values: 0x30 0+0.7x30}
      - {series: 'bora_errors_total{instance="a", code="ResourceExhausted"}', values: 0+4x30 130+10x30}
      - {series: 'bora_request_seconds_count{instance="a"}', values: 0+100x60}
      - {series: 'bora_request_seconds_sum{instance="a"}', values: 0+300x30 9400+400x30}
      - {series: 'bora_ranking_fallbacks_total{instance="a"}', values: 0+1x30 40+10x30}
      - {series: 'bora_preemptions_total{instance="a"}', values: 0+10x30 500+200x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 29m, exp_samples: []}
    alert_rule_test:
      - alertname: BoraNotReady
        eval_time: 58m
        exp_alerts: [{exp_labels: {instance: a, severity: critical}, exp_annotations: {summary: "a takes no requests."}}]
      - alertname: BoraFailing
        eval_time: 58m
        exp_alerts: [{exp_labels: {instance: a, severity: critical}, exp_annotations: {summary: "Over 1% of requests fail. The server's log has the cause."}}]
      - alertname: BoraOverloaded
        eval_time: 58m
        exp_alerts: [{exp_labels: {instance: a, severity: warning}, exp_annotations: {summary: "Over 5% of requests are refused for want of room. Add a replica."}}]
      - alertname: BoraSlow
        eval_time: 58m
        exp_alerts: [{exp_labels: {instance: a, severity: warning}, exp_annotations: {summary: "Mean latency is over 3.7 s."}}]
      - alertname: BoraRankingFallsBack
        eval_time: 58m
        exp_alerts: [{exp_labels: {instance: a, severity: warning}, exp_annotations: {summary: "The reward model fails or is late for over 5% of replies."}}]
      - alertname: BoraPoolTooSmall
        eval_time: 58m
        exp_alerts: [{exp_labels: {instance: a, severity: warning}, exp_annotations: {summary: "Candidates are computed again for want of KV pages."}}]
