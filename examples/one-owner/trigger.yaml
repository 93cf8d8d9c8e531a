# Calls a function for the pods of the StatefulSet "orders". A selector cannot match on an object's
# owner, so this uses `when`.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: orders-pods, namespace: shop}
spec:
  resource: pods
  when: >-
    object.metadata.?ownerReferences.orValue([]).exists(owner,
      owner.kind == 'StatefulSet' && owner.name == 'orders')
  target:
    function: {name: orders-pod-changed}
