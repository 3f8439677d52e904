# promtool test rules ops/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: one lost Redlock node is a ticket, and one unknown outcome pages
    interval: 1m
    input_series:
      - {series: 'escrow_dependency_up{instance="a", dependency="redis"}', values: 1x10 0x10}
      - {series: 'escrow_redis_breaker_open{instance="a", node="2"}', values: 1x20}
      - {series: 'escrow_operations_total{action="release", outcome="outcome_unknown"}', values: 0x5 1x15}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="EscrowRedisNodeDown"}', value: 1}
          - {labels: '{alertname="EscrowOutcomeUnknown"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="EscrowDependencyDown"}', value: 1}

  - name: a stalled follower is a ticket within the hour, and pages long before a day's retention ends
    interval: 1m
    input_series:
      - {series: 'escrow_follower_lag_seconds{instance="a"}', values: 0+60x300}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="EscrowFollowerBehind"}', value: 1}
      - expr: count(ALERTS{alertstate="firing", severity="page"})
        eval_time: 5h
        exp_samples:
          - {labels: '{}', value: 1}

  - name: only the receiver whose oldest event keeps ageing is reported
    interval: 1m
    input_series:
      - {series: 'escrow_webhook_oldest_unsent_seconds{instance="a", receiver="0"}', values: 2x30}
      - {series: 'escrow_webhook_oldest_unsent_seconds{instance="a", receiver="1"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname, receiver) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="EscrowWebhookLate", receiver="1"}', value: 1}

  - name: a shortfall and another network page at once, and stalled work is a ticket after half an hour
    interval: 1m
    input_series:
      - {series: 'escrow_contract_shortfalls{instance="a"}', values: 0x3 1x3 0x40}
      - {series: 'escrow_network_changed{instance="a"}', values: 0x3 1x3 0x40}
      - {series: 'escrow_reconciliation_overdue_seconds{instance="a"}', values: 0+60x40}
      - {series: 'escrow_worker_last_success_timestamp_seconds{instance="a", worker="writer"}', values: 0+60x40}
      - {series: 'escrow_worker_last_success_timestamp_seconds{instance="a", worker="sweep"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="EscrowContractShortfall"}', value: 1}
          - {labels: '{alertname="EscrowNetworkChanged"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: count by (alertname, worker) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="EscrowReconciliationLate"}', value: 1}
          - {labels: '{alertname="EscrowWorkerStalled", worker="sweep"}', value: 1}

  - name: an alert links to its entry in the runbook
    interval: 1m
    external_labels: {source_url: "https://example.com/escrow-release/"}
    input_series:
      - {series: 'escrow_contract_shortfalls{instance="a"}', values: 1x3}
    alert_rule_test:
      - alertname: EscrowContractShortfall
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: A contract holds less than the books say it owes
              runbook_url: https://example.com/escrow-release/docs/operations.md#escrowcontractshortfall

  - name: money that is held for three days after delivery raises a ticket until it is released
    interval: 1m
    input_series:
      - {series: 'escrow_awaiting_release_oldest_seconds{instance="a"}', values: 258900+60x10 0x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="EscrowAwaitingRelease", severity="ticket"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
