# Opens an alert as soon as a Job has failed. A failed Job never recovers, so the alert is resolved
# when you delete the Job.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: failed-job, namespace: shop}
spec:
  group: batch
  resource: jobs
  omit: [metadata.managedFields]
  events: [ADDED, DELETED]
  while:
    condition: >-
      object.status.?conditions.orValue([]).exists(c, c.type == 'Failed' && c.status == 'True')
  target:
    endpoint: pagerduty
    format: chat
    message: >-
      'Job ' + object.metadata.namespace + '/' + object.metadata.name +
      (type == 'ADDED' ? ' has failed' : ' was deleted')
