apiVersion: shop.example.com/v1
kind: Database
metadata: {name: orders, namespace: shop}
spec: {size: 10Gi}
