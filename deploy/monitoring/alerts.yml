# Alert rules for gateways scraped under the job name a2a-gateway. See docs/telemetry.md.
groups:
  - name: a2a-gateway
    rules:
      - alert: A2AGatewayDown
        expr: up{job="a2a-gateway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The gateway is down, or the scrape's admin token is wrong.

      - alert: A2AGatewayStoreDown
        expr: a2a_gateway_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store"
          description: New tasks are refused, and running ones wait for the store to return.

      - alert: A2AGatewayUnreadableTasks
        expr: max(a2a_gateway_unreadable_tasks) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} stored tasks cannot be read"
          description: They are set aside, and nothing drives them. `a2a-gateway tasks unreadable` gives each one's cause.

      # The second half catches tasks that recovery ends before the first scrape of a new process.
      - alert: A2AGatewayOutcomeUnknown
        expr: |
          sum by (agent) (increase(a2a_gateway_task_reasons_total{reason="outcome-unknown"}[15m])) > 0
          or
          sum by (agent) (
            a2a_gateway_task_reasons_total{reason="outcome-unknown"}
            and on (job, instance) time() - a2a_gateway_start_time_seconds < 900
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} may have acted on a message whose task failed"
          description: Run `a2a-gateway tasks list --reason outcome-unknown`, and ask the agent's owner before sending again.

      - alert: A2AGatewayTasksFailing
        expr: |
          sum by (agent) (rate(a2a_gateway_tasks_ended_total{state="failed"}[10m]))
            / sum by (agent) (rate(a2a_gateway_tasks_ended_total[10m])) > 0.2
          and sum by (agent) (increase(a2a_gateway_tasks_ended_total{state="failed"}[10m])) >= 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks of {{ $labels.agent }} fail"
          description: A failure with no reason is the agent's own. See a2a_gateway_task_reasons_total for the rest.

      - alert: A2AGatewayAgentUnreachable
        expr: max by (agent) (a2a_gateway_agent_standing{standing="unreachable"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The card of {{ $labels.agent }} cannot be fetched"
          description: "`a2a-gateway agents show {{ $labels.agent }}` names the cause."

      - alert: A2AGatewayCardHeld
        expr: max by (agent) (a2a_gateway_agent_standing{standing="held"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The card of {{ $labels.agent }} has changed, and awaits approval"
          description: The pinned card stays in use. Read the diff with `agents show`, then run `agents approve`.

      - alert: A2AGatewayClaimContradicted
        expr: max by (agent) (a2a_gateway_claims{verdict="contradicted"}) > 0
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.agent }} does not do what its card says"
          description: "`a2a-gateway agents show {{ $labels.agent }}` gives the evidence."

      - alert: A2AGatewaySkillAlarm
        expr: max by (agent) (a2a_gateway_skill_alarms) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A skill of {{ $labels.agent }} fails too often in live traffic"
          description: "`a2a-gateway agents verify {{ $labels.agent }}` runs its probes."

      - alert: A2AGatewayQueueNotDraining
        expr: min_over_time(a2a_gateway_queued_tasks[10m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tasks keep waiting for a place at {{ $labels.agent }}"
          description: The agent is slow, or its `concurrency` is too low.

      - alert: A2AGatewaySlowCommits
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(a2a_gateway_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }} at the 99th percentile"
          description: Every task waits for its commits. Look at the store's disk.

      - alert: A2AGatewayWebhookBacklog
        expr: sum(a2a_gateway_webhook_backlog) > 100
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} webhooks are owed an event"
          description: The timeline of each task shows why its deliveries fail.

      - alert: A2AGatewayWebhookGivenUp
        expr: sum(increase(a2a_gateway_webhook_attempts_total{outcome="given-up"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: A notification was dropped after a day of failed deliveries
          description: The log line "webhook given up" names the task and its caller.
