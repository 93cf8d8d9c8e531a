# Sends each change to a Deployment's spec as a signed CloudEvent.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: deployments-to-bus, namespace: shop}
spec:
  group: apps
  resource: deployments
  omit: [metadata.managedFields]
  onChange: [spec]
  target:
    endpoint: event-bus
    format: cloudevent
