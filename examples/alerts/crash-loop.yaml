# Opens one alert when a pod crash-loops. Resolves it once the pod has run for ten minutes, or is
# deleted.
#
# The condition turns false each time the container restarts. So keep `for` shorter than the
# kubelet's wait between restarts, which grows to five minutes. Keep `keepFor` longer than the
# container runs before it crashes.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: crash-loop, namespace: shop}
spec:
  resource: pods
  omit: [metadata.managedFields]
  events: [ADDED, DELETED]
  while:
    condition: >-
      object.status.phase in ['Pending', 'Running'] &&
      (object.status.?initContainerStatuses.orValue([]) +
       object.status.?containerStatuses.orValue([])).exists(c,
        c.state.?waiting.?reason.orValue('') == 'CrashLoopBackOff' ||
        (c.restartCount > 0 && c.state.?terminated.?exitCode.orValue(0) != 0))
    for: 1m
    keepFor: 10m
  target:
    endpoint: pagerduty
    format: chat
    message: >-
      'Pod ' + object.metadata.namespace + '/' + object.metadata.name +
      (type == 'ADDED' ? ' is crash-looping' : ' is no longer crash-looping')
