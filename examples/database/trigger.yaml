# onChange lets through a new spec and the start of deletion, but not the function's own writes
# to the finalizers and the status, so the function never calls itself.
apiVersion: kubecourier.io/v1
kind: WatchTrigger
metadata: {name: databases, namespace: shop}
spec:
  group: shop.example.com
  resource: databases
  events: [ADDED, MODIFIED]
  onChange: [spec]
  target:
    function: {name: provision-database}
