groups:
  - name: prefold
    rules:
      - alert: PrefoldDown
        expr: absent(up{job="prefold"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of prefold answers Prometheus.

      - alert: PrefoldFailingRequests
        expr: |
          sum(rate(prefold_errors_total{code=~"internal_error|policy_not_enforced|overloaded"}[5m]))
            / sum(rate(prefold_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: prefold itself fails over 1% of requests. If the code is `overloaded`, add replicas; else read its log.

      - alert: PrefoldUpstreamFailing
        expr: |
          sum(rate(prefold_errors_total{code=~"upstream_unreachable|upstream_timeout|upstream_interrupted"}[5m]))
            / sum(rate(prefold_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests get no whole reply from their upstream.

      - alert: PrefoldStoreDown
        expr: min(prefold_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The store is unreachable. Invalidations fail, and so do requests that declare documents.

      - alert: PrefoldStoreLostData
        expr: sum(increase(prefold_store_resets_total[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The store was wiped or rolled back. Send its revocations and denials again.

      - alert: PrefoldPolicyRejected
        expr: sum(increase(prefold_policy_reload_failures_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A changed policy was rejected. The last good one stays in force, but no new replica can start.

      - alert: PrefoldFailingOpen
        expr: sum(rate(prefold_fail_open_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A fault in prefold leaves requests unoptimised. Look for `failed_open` in its log.

      - alert: PrefoldLosingRecords
        expr: sum(rate(prefold_accounting_dropped_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some requests go without an audit record. The store may be full or slow.

      - alert: PrefoldSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(prefold_added_latency_seconds_bucket[5m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One request in a hundred waits over 500 ms in prefold. Add CPU, or raise --memo-mib.

      - alert: PrefoldMemoTooSmall
        expr: |
          sum(rate(prefold_memo_lookups_total{memo=~"conversations|indexes", result="evicted"}[15m]))
            > 0.05 * sum(rate(prefold_memo_lookups_total{memo=~"conversations|indexes"}[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Live conversations do not all fit in memory, so some are read afresh each turn. Raise --memo-mib.

      - alert: PrefoldDroppingConstraints
        expr: sum by (tenant) (increase(prefold_constraints_dropped_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Folds for {{ $labels.tenant }} had no room for some of the user's constraints. Raise its budget.

      - alert: PrefoldCostsMoreThanDirect
        expr: |
          sum by (tenant) (increase(prefold_cost_usd_total[6h]))
            > 1.1 * sum by (tenant) (increase(prefold_direct_cost_usd_total[6h])) + 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} pays over 10% more than it would without prefold. Its budget may be too small."

      - alert: PrefoldHistoryBeyondBudget
        expr: |
          sum by (tenant) (increase(prefold_vendor_held_input_tokens_total[6h]))
            > 0.1 * sum by (tenant) (increase(prefold_input_tokens_total[6h]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 10% of the input of {{ $labels.tenant }} builds on history that the vendor holds, which no budget
            reaches. Have its clients send store: false and no previous_response_id, or set
            provider_storage.server_history to forbid.

      - alert: PrefoldUndercounting
        expr: |
          sum(rate(prefold_warnings_total{code=~"undercounted|retried_tighter"}[15m]))
            / sum(rate(prefold_requests_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 5% of prompts are larger by the upstream's count than prefold allowed for. Find the model by its
            drift on the dashboard, and set its token_factor or window in the policy.

      - alert: PrefoldPromptsTruncated
        expr: sum(increase(prefold_warnings_total{code="prompt_truncated"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An upstream silently cut a prompt. Raise its context length, or set the model's window in the policy.
