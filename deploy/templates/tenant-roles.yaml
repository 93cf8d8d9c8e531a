{{- /*
Kubernetes adds these rules to its own roles `view`, `edit` and `admin`.

The bridge reads with its own rights on a trigger's behalf. So these roles may write triggers only
if the admission policies are installed, which check the author's rights.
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
