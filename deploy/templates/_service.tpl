{{/*
What the bridge and the relay share: an account, a Deployment and a disruption budget.
Takes a dict of root, component, port, token, grace, args, env, labels and secrets (by volume).
*/}}
{{- define "kubecourier.service" -}}
{{- $root := .root -}}
{{- $this := list $root .component -}}
{{- $values := get $root.Values .component -}}
{{- $secrets := .secrets -}}
{{- with include "kubecourier.nats.files" $root | fromYaml -}}
{{- $_ := set $secrets "nats" $root.Values.externalNats.existingSecret -}}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubecourier.metadata" $this | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubecourier.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "kubecourier.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "kubecourier.labels" $this | fromYaml) .labels ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kubecourier.name" $root }}-{{ .component }}
      automountServiceAccountToken: {{ .token }}
      terminationGracePeriodSeconds: {{ .grace }}
      {{- include "kubecourier.pod" $this | nindent 6 }}
      containers:
        - name: {{ .component }}
          {{- include "kubecourier.container" (list $root $root.Values.image) | nindent 10 }}
          args:
            - {{ .component }}
            - --listen=:{{ .port }}
            - --log-level={{ $root.Values.logLevel }}
            {{- concat .args $values.extraArgs | toYaml | nindent 12 }}
          env:
            {{- include "kubecourier.nats.clientEnv" $root | nindent 12 }}
            {{- with concat .env $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .port }}, protocol: TCP}
          {{- /* /healthz fails only if the process hangs: no outage elsewhere restarts it. */}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $values.resources | nindent 12 }}
      {{- if or $secrets $values.extraVolumes }}
          volumeMounts:
            {{- range $values.extraVolumes }}
            - {name: {{ .name }}, mountPath: /etc/kubecourier/{{ .name }}, readOnly: true}
            {{- end }}
            {{- range $volume, $_ := $secrets }}
            - {name: {{ $volume }}, mountPath: /etc/kubecourier/{{ $volume }}, readOnly: true}
            {{- end }}
      volumes:
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- range $volume, $secret := $secrets }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
      {{- end }}
---
{{ include "kubecourier.budget" $this }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "kubecourier.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kubecourier.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* While NATS is down no service is ready, and that must not block the draining of nodes. */}}
  {{- if ne (last .) "nats" }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "kubecourier.selector" . | nindent 6 }}
{{- end }}
