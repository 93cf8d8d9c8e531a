# For the chart's own NATS, whose size it knows and fills in.
groups:
  - name: kubecourier-store
    rules:
      - alert: KubecourierStoreFilling
        expr: sum(max by (namespace, trigger) (kubecourier_log_bytes{job="JOB"})) / STORE_BYTES > 0.75
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The logs take {{ $value | humanizePercentage }} of NATS' store.
          description: A full store stops every trigger. Lower bridge.maxBytes before then, or grow the volumes.
