groups:
  - name: bora
    rules:
      - alert: BoraNotReady
        # A large model may take some minutes to download and load.
        expr: bora_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} takes no requests."}
      - alert: BoraFailing
        # A scorer that fails gives Unavailable.
        expr: sum without (code) (rate(bora_errors_total{code=~"Internal|Unavailable"}[5m])) / sum without (code, route) (rate(bora_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of requests fail. The server's log has the cause."}
      - alert: BoraOverloaded
        expr: sum without (code) (rate(bora_errors_total{code="ResourceExhausted"}[5m])) / sum without (code, route) (rate(bora_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of requests are refused for want of room. Add a replica."}
      - alert: BoraSlow
        expr: rate(bora_request_seconds_sum[5m]) / rate(bora_request_seconds_count[5m]) > 3.7
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Mean latency is over 3.7 s."}
      - alert: BoraRankingFallsBack
        expr: rate(bora_ranking_fallbacks_total[5m]) / rate(bora_request_seconds_count[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The reward model fails or is late for over 5% of replies."}
      - alert: BoraPoolTooSmall
        expr: rate(bora_preemptions_total[5m]) / rate(bora_request_seconds_count[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Candidates are computed again for want of KV pages."}
