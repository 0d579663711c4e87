# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: one unknown outcome alerts, and then stops
    interval: 1m
    input_series:
      - series: a2a_gateway_task_reasons_total{job="a2a-gateway", instance="a", agent="billing", reason="outcome-unknown"}
        values: 0x20 1x40
      - series: a2a_gateway_start_time_seconds{job="a2a-gateway", instance="a"}
        values: 0x60
    alert_rule_test:
      - { alertname: A2AGatewayOutcomeUnknown, eval_time: 19m }
      - alertname: A2AGatewayOutcomeUnknown
        eval_time: 22m
        exp_alerts: &unknown
          - exp_labels: { agent: billing, severity: warning }
            exp_annotations:
              summary: billing may have acted on a message whose task failed
              description: Run `a2a-gateway tasks list --reason outcome-unknown`, and ask the agent's owner before sending again.
      - { alertname: A2AGatewayOutcomeUnknown, eval_time: 40m }

  - name: so does one from before the first scrape
    interval: 1m
    input_series:
      - series: a2a_gateway_task_reasons_total{job="a2a-gateway", instance="a", agent="billing", reason="outcome-unknown"}
        values: 1x30
      - series: a2a_gateway_start_time_seconds{job="a2a-gateway", instance="a"}
        values: 0x30
    alert_rule_test:
      - { alertname: A2AGatewayOutcomeUnknown, eval_time: 2m, exp_alerts: *unknown }
      - { alertname: A2AGatewayOutcomeUnknown, eval_time: 20m }
