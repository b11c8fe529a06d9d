# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: A healthy fleet with one replica down raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="prefold", instance="a"}', values: 1+0x90}
      - {series: 'up{job="prefold", instance="b"}', values: 0+0x90}
      - {series: prefold_requests_total, values: 0+1000x90}
      - {series: 'prefold_errors_total{code="client_left"}', values: 0+200x90}
      - {series: 'prefold_errors_total{code="upstream_timeout"}', values: 0+10x90}
      - {series: prefold_store_up, values: 1+0x90}
      - {series: prefold_store_resets_total, values: 1+0x90}
      - {series: 'prefold_added_latency_seconds_bucket{le="0.1"}', values: 0+999x90}
      - {series: 'prefold_added_latency_seconds_bucket{le="+Inf"}', values: 0+1000x90}
      - {series: 'prefold_cost_usd_total{tenant="desk"}', values: 0+6x90}
      - {series: 'prefold_input_tokens_total{tenant="desk"}', values: 0+1000x90}
      - {series: 'prefold_vendor_held_input_tokens_total{tenant="desk"}', values: 0+50x90}
      - {series: 'prefold_warnings_total{code="undercounted"}', values: 0+20x90}
      - {series: 'prefold_warnings_total{code="shaped_by_lesson"}', values: 0+900x90}
      - {series: 'prefold_direct_cost_usd_total{tenant="desk"}', values: 0+10x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}

  - name: With everything wrong, every alert fires
    interval: 1m
    input_series:
      - {series: 'up{job="prefold"}', values: 0+0x90}
      - {series: prefold_requests_total, values: 0+1000x90}
      - {series: 'prefold_errors_total{code="overloaded"}', values: 0+20x90}
      - {series: 'prefold_errors_total{code="upstream_timeout"}', values: 0+60x90}
      - {series: prefold_store_up, values: 0+0x90}
      - {series: prefold_store_resets_total, values: 0+0x80 1+0x10}
      - {series: prefold_policy_reload_failures_total, values: 0+0x80 1+0x10}
      - {series: 'prefold_fail_open_total{step="shape"}', values: 0+1x90}
      - {series: 'prefold_accounting_dropped_total{reason="store_unavailable"}', values: 0+1x90}
      - {series: 'prefold_added_latency_seconds_bucket{le="0.25"}', values: 0+900x90}
      - {series: 'prefold_added_latency_seconds_bucket{le="1"}', values: 0+1000x90}
      - {series: 'prefold_added_latency_seconds_bucket{le="+Inf"}', values: 0+1000x90}
      - {series: 'prefold_memo_lookups_total{memo="conversations", result="hit"}', values: 0+900x90}
      - {series: 'prefold_memo_lookups_total{memo="conversations", result="evicted"}', values: 0+100x90}
      - {series: 'prefold_constraints_dropped_total{tenant="desk"}', values: 0+1x90}
      - {series: 'prefold_cost_usd_total{tenant="desk"}', values: 0+12x90}
      - {series: 'prefold_input_tokens_total{tenant="desk"}', values: 0+1000x90}
      - {series: 'prefold_vendor_held_input_tokens_total{tenant="desk"}', values: 0+200x90}
      - {series: 'prefold_warnings_total{code="undercounted"}', values: 0+60x90}
      - {series: 'prefold_warnings_total{code="prompt_truncated"}', values: 0+0x80 1+0x10}
      - {series: 'prefold_direct_cost_usd_total{tenant="desk"}', values: 0+10x90}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 90m, exp_samples: [{value: 15}]}
