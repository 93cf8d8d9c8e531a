{{- /*
Kubernetes adds these rules to its own roles `view`, `edit` and `admin`.

A trigger borrows the bridge's rights, so writing one is granted only beside the admission policies.
*/}}
{{- $read := list "get" "list" "watch" }}
{{- $roles := dict }}
{{- if .Values.crd.enabled }}
{{- $_ := set $roles "view" (dict "into" (list "view" "edit" "admin") "verbs" $read) }}
{{- end }}
{{- if .Values.admissionPolicies.enabled }}
{{- $verbs := concat $read (list "create" "update" "patch" "delete" "deletecollection") }}
{{- $_ := set $roles "edit" (dict "into" (list "edit" "admin") "verbs" $verbs) }}
{{- end }}
{{- range $name, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s-%s" $.Release.Namespace (include "kubecourier.name" $) $name | quote }}
  labels:
    {{- include "kubecourier.labels" (list $ "tenants") | nindent 4 }}
    {{- range $role.into }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [kubecourier.io]
    resources: [watchtriggers]
    verbs: {{ toJson $role.verbs }}
{{- end }}
