# The chart fills in --store-bytes, and leaves this out if it does not know that.
groups:
  - name: kubecourier-store
    rules:
      - alert: KubecourierStoreFilling
        expr: max(kubecourier_store_bytes{job="JOB"}) / STORE_BYTES > 0.75
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The triggers take {{ $value | humanizePercentage }} of NATS' store.
          description: Triggers with large backlogs will pause. See their sizes in kubecourier status, or grow the store.
