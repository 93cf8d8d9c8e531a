# Fission does not give a function a service account token, so this file puts one in a Secret that
# the function can read.
apiVersion: v1
kind: ServiceAccount
metadata: {name: provision-database, namespace: shop}
---
apiVersion: v1
kind: Secret
metadata:
  name: provision-database
  namespace: shop
  annotations: {kubernetes.io/service-account.name: provision-database}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: provision-database, namespace: shop}
rules:
  - {apiGroups: [shop.example.com], resources: [databases, databases/status], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: provision-database, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: provision-database}
subjects:
  - {kind: ServiceAccount, name: provision-database, namespace: shop}
