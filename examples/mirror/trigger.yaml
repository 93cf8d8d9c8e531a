# Sends the Deployments of one team's namespaces to mirror.py.
# The bridge needs --trusted-namespace shop, since the trigger looks beyond its own namespace.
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
