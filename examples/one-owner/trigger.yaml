# Calls a function for the pods of the StatefulSet "orders". No selector can name an owner.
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
