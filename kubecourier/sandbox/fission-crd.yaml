# Stands in for Fission's CRD. It is as lenient as the oldest that a bridge can meet (any type, no
# namespace, any weight key), so that tests can store the triggers that the bridge must refuse.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kuberneteswatchtriggers.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: KubernetesWatchTrigger
    plural: kuberneteswatchtriggers
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [type, functionref]
              properties:
                type: {type: string}
                namespace: {type: string}
                labelselector:
                  type: object
                  additionalProperties: {type: string}
                functionref:
                  type: object
                  properties:
                    type: {type: string}
                    name: {type: string}
                    alias: {type: string}
                    version: {type: string}
                    functionweights:
                      type: object
                      nullable: true
                      additionalProperties: {type: integer}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                # As strict as Kubernetes' own Condition, so a bad one fails here as in a cluster.
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, maxLength: 1024, pattern: "^[A-Za-z][A-Za-z0-9]*$"}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, minimum: 0}
