# Prometheus alert rules. Each links to its entry in the runbook, under the external label `source_url` if that is set.
groups:
  - name: escrow-release
    rules:
      - alert: EscrowInstanceDown
        expr: up{job="escrow-release"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowinstancedown"

      - alert: EscrowDependencyDown
        expr: escrow_dependency_up == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.dependency }}, so releases are stopped"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowdependencydown"

      - alert: EscrowRedisNodeDown
        expr: escrow_redis_breaker_open == 1 and on (instance) escrow_dependency_up{dependency="redis"} == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Redlock node {{ $labels.node }} is down; a majority is still up"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowredisnodedown"

      - alert: EscrowLockTimeouts
        expr: sum(increase(escrow_lock_failures_total{cause="timeout"}[5m])) > 5
        labels: {severity: page}
        annotations:
          summary: "Requests are giving up on locks that others hold"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowlocktimeouts"

      - alert: EscrowLocksLost
        expr: sum(increase(escrow_lock_failures_total{cause=~"extend|unlock"}[15m])) > 5
        labels: {severity: ticket}
        annotations:
          summary: "Locks are expiring or vanishing under their holders"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowlockslost"

      - alert: EscrowOutcomeUnknown
        expr: sum(increase(escrow_operations_total{outcome="outcome_unknown"}[10m])) > 0
        labels: {severity: page}
        annotations:
          summary: "A change may have been committed without its caller knowing"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowoutcomeunknown"

      - alert: EscrowWritesFailing
        expr: sum(increase(escrow_operations_total{outcome="database_unavailable"}[5m])) > 5
        labels: {severity: page}
        annotations:
          summary: "MongoDB is not taking changes"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowwritesfailing"

      - alert: EscrowRecordUnreadable
        expr: sum(increase(escrow_operations_total{outcome="invalid_record"}[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "An escrow cannot be settled because its record is unreadable"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowrecordunreadable"

      - alert: EscrowCommitsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(escrow_commit_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "One commit in a hundred takes over a second"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowcommitsslow"

      - alert: EscrowOverloaded
        expr: sum(rate(escrow_request_seconds_count{route=~"/api/.*", status="503"}[5m])) > 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Requests are being turned away with 503"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowoverloaded"

      - alert: EscrowAuditEntriesDropped
        expr: sum(increase(escrow_audit_dropped_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Some refusals or replays are in the log only"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowauditentriesdropped"

      - alert: EscrowFollowerBehind
        expr: max(escrow_follower_lag_seconds) > 600
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The books are more than ten minutes behind the chain"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowfollowerbehind"

      - alert: EscrowFollowerStalled
        expr: max(escrow_follower_lag_seconds) > 4 * 3600
        for: 30m
        labels: {severity: page}
        annotations:
          summary: "The books are hours behind the chain, and the node will forget those ledgers"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowfollowerstalled"

      - alert: EscrowDiscrepanciesOpen
        expr: min(escrow_open_discrepancies) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The chain and the books differ"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowdiscrepanciesopen"

      - alert: EscrowWebhookLate
        expr: max by (receiver) (escrow_webhook_oldest_unsent_seconds) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Webhook receiver {{ $labels.receiver }} has not accepted an event for a quarter of an hour"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowwebhooklate"

      - alert: EscrowWebhookAbandoned
        expr: sum by (receiver) (increase(escrow_webhook_attempts_total{result="abandoned"}[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Webhook receiver {{ $labels.receiver }} never accepted an event"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowwebhookabandoned"

      - alert: EscrowContractShortfall
        expr: min(escrow_contract_shortfalls) > 0
        labels: {severity: page}
        annotations:
          summary: "A contract holds less than the books say it owes"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowcontractshortfall"

      - alert: EscrowNetworkChanged
        expr: max(escrow_network_changed) > 0
        labels: {severity: page}
        annotations:
          summary: "The Stellar node is on another chain than the books"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrownetworkchanged"

      - alert: EscrowReconciliationLate
        expr: min(escrow_reconciliation_overdue_seconds) > 1800
        labels: {severity: ticket}
        annotations:
          summary: "The books have not been compared with the chain in time"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowreconciliationlate"

      - alert: EscrowWorkerStalled
        expr: time() - escrow_worker_last_success_timestamp_seconds > 1800
        labels: {severity: ticket}
        annotations:
          summary: "The {{ $labels.worker }} on {{ $labels.instance }} has had no good round for half an hour"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowworkerstalled"

      - alert: EscrowAwaitingRelease
        expr: min(escrow_awaiting_release_oldest_seconds) > 3 * 86400
        labels: {severity: ticket}
        annotations:
          summary: "Money is still held for a parcel that was delivered over three days ago"
          runbook_url: "{{ $externalLabels.source_url }}docs/operations.md#escrowawaitingrelease"
