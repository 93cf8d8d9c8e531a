# Posts to the chat when a pod crash-loops. The cooldown allows one message in half an hour for each
# app, however many of its pods are crashing.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: crash-loops, namespace: shop}
spec:
  resource: pods
  omit: [metadata.managedFields]
  events: [ADDED, MODIFIED]
  when: >-
    object.?status.?containerStatuses.orValue([]).exists(c,
      c.?state.?waiting.?reason.orValue('') == 'CrashLoopBackOff')
  target:
    endpoint: slack-ops
    format: chat
    message: >-
      object.metadata.namespace + '/' + object.metadata.name + ' is crash-looping: ' +
      object.status.containerStatuses.filter(c, c.restartCount > 0)
        .map(c, c.name + ' restarted ' + string(c.restartCount) + ' times').join(', ')
  delivery:
    cooldown:
      for: 30m
      key: object.metadata.?labels.?app.orValue(object.metadata.name)
