# Sends the Deployments in one team's namespaces to mirror.py. The trigger watches other namespaces
# than its own, so the bridge needs `--trusted-namespace shop`.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: mirror, namespace: shop}
spec:
  group: apps
  resource: deployments
  namespaceSelector:
    matchLabels: {team: payments}
  sync: true
  omit: [metadata.managedFields]
  target:
    endpoint: mirror
  delivery:
    concurrency: 4
