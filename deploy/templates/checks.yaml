{{- /* Refuses the values that are wrong only together. values.schema.json checks each alone. */}}
{{- $watch := .Values.watch }}
{{- range concat $watch.resources $watch.clusterResources }}
{{- $core := or (has "" .apiGroups) (has "*" .apiGroups) }}
{{- if and $core (or (has "secrets" .resources) (has "*" .resources)) (not $watch.allowSecrets) }}
{{- fail "a rule under watch covers Secrets, whose values would be stored in NATS: name other resources, or set watch.allowSecrets=true" }}
{{- end }}
{{- end }}

{{- range $watch.trustedNamespaces }}
{{- if and $watch.namespaces (not (has . $watch.namespaces)) }}
{{- fail (printf "the bridge would read no triggers in the trusted namespace %s: add it to watch.namespaces" .) }}
{{- end }}
{{- end }}

{{- $external := .Values.externalNats }}
{{- if and .Values.nats.enabled $external.url }}
{{- fail "externalNats.url would be ignored: set nats.enabled=false" }}
{{- end }}
{{- if not .Values.nats.enabled }}
{{- if not $external.url }}
{{- fail "nats.enabled is false: give your own NATS in externalNats.url" }}
{{- end }}
{{- if contains "@" $external.url }}
{{- fail "externalNats.url holds credentials, which would show in the Deployments: put them in externalNats.existingSecret" }}
{{- end }}
{{- if ne (empty $external.existingSecret) (values $external.keys | compact | empty) }}
{{- fail "externalNats.existingSecret and externalNats.keys go together: name the Secret, and the keys to use" }}
{{- end }}
{{- if and .Values.networkPolicy.enabled .Values.networkPolicy.restrictEgress (not (and .Values.networkPolicy.bridgeEgress .Values.networkPolicy.relayEgress)) }}
{{- fail "networkPolicy.restrictEgress would cut off your NATS: add a rule for it to networkPolicy.bridgeEgress and relayEgress" }}
{{- end }}
{{- end }}

{{- /* Only an upgrade finds anything here, and nothing that it finds is rendered. */}}
{{- if .Values.nats.enabled }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (print (include "kubecourier.name" .) "-nats") }}
{{- $wasCluster := eq (first .spec.volumeClaimTemplates).metadata.name "cluster" }}
{{- if ne $wasCluster (gt (int $.Values.nats.replicas) 1) }}
{{- fail "nats.replicas cannot change, because one node and three do not share a store: keep it, or move the store as docs/install.md says" }}
{{- end }}
{{- end }}
{{- end }}
