# Triggers without a target only store events. Read all three as one stream with:
#
#   kubecourier tail -n shop deployments services pods --since 1h
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: deployments, namespace: shop}
spec: {group: apps, resource: deployments, omit: [metadata.managedFields]}
---
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: services, namespace: shop}
spec: {resource: services, omit: [metadata.managedFields]}
---
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: pods, namespace: shop}
spec: {resource: pods, omit: [metadata.managedFields]}
