# The chart replaces STORE_BYTES with the bridge's --store-bytes. If it does not know that value, it
# leaves this alert out.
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
