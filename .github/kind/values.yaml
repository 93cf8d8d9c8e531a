image: {tag: kind, pullPolicy: Never}
fission: {enabled: false}
watch:
  resources:
    - {apiGroups: [""], resources: [configmaps]}
relay: {endpointsSecret: endpoints}
nats:
  storage: {size: 2Gi}
networkPolicy:
  restrictEgress: true
  relayEgress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: default}
