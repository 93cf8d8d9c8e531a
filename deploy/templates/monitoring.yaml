{{- /* The metadata of a monitoring object, with the user's labels added. Takes (list $ suffix labels). */}}
{{- define "kubecourier.monitoringMetadata" -}}
{{- $metadata := include "kubecourier.metadata" (slice . 0 2) | fromYaml -}}
{{ merge (dict "labels" (deepCopy (last . | default dict))) $metadata | toYaml }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "kubecourier.monitoringMetadata" (list . "metrics" $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- omit (include "kubecourier.selector" (list . "metrics") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [bridge, relay]}
  podMetricsEndpoints:
    - port: http
      {{- /* Without this, Prometheus would replace a trigger's `namespace` label with the pod's namespace. */}}
      honorLabels: true
{{- end }}

{{- if $monitoring.alerts.enabled }}
{{- $job := $monitoring.alerts.job | default (printf "%s/%s-metrics" .Release.Namespace (include "kubecourier.name" .)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kubecourier.monitoringMetadata" (list . "alerts" $monitoring.alerts.labels) | nindent 2 }}
spec:
  {{- $alerts := .Files.Get "files/alerts.yaml" | replace "JOB" $job | fromYaml }}
  {{- if include "kubecourier.bridge.storeBytes" . }}
  {{- $store := .Files.Get "files/store-alerts.yaml" | replace "JOB" $job | replace "STORE_BYTES" (include "kubecourier.bridge.storeBytes" .) | fromYaml }}
  {{- $_ := set $alerts "groups" (concat $alerts.groups $store.groups) }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kubecourier.monitoringMetadata" (list . "dashboard" $monitoring.dashboard.labels) | nindent 2 }}
data:
  kubecourier.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
