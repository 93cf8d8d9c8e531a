# Calls your function an hour after each Job has ended, to remove what the Job left behind. If the
# Job is deleted within that hour, the function is not called.
#
# If you only want to delete the Job itself, set its `ttlSecondsAfterFinished` instead.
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
