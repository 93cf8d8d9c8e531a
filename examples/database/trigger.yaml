# Calls function.py when a Database is created, gets a new spec, or is being deleted. `onChange`
# drops the function's own writes to the finalizers and the status, so it never triggers itself.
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
