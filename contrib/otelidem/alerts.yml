# Prometheus alerts for the metrics of package otelidem. Copy this file, and list it under rule_files.
groups:
  - name: idempotency
    rules:
      - alert: IdempotencyInDoubt
        expr: sum by (job) (increase(idempotency_doubts_total[10m])) > 0
        labels:
          severity: page
        annotations:
          summary: An operation may have taken effect without a record, or twice.

      - alert: IdempotencyFaults
        expr: sum by (job) (increase(idempotency_faults_total[5m])) > 0
        labels:
          severity: page
        annotations:
          summary: Requests are being refused through the server's fault.

      - alert: IdempotencyStoreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(idempotency_store_duration_seconds_bucket[5m]))) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: One request in a hundred spends over half a second in the store.
