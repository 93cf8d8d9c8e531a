# Calls your function once for each Job, an hour after it has ended, to remove what it left behind.
# A Job that is deleted within that hour gives no call.
# To delete only the Job itself, its own `ttlSecondsAfterFinished` is enough.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: job-cleanup, namespace: shop}
spec:
  group: batch
  resource: jobs
  omit: [metadata.managedFields]
  events: [ADDED]
  while:
    condition: >-
      object.status.?conditions.orValue([]).exists(c,
        c.type in ['Complete', 'Failed'] && c.status == 'True')
    for: 1h
  target:
    function: {name: clean-up-job}
