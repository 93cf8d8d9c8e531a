{{- $drain := int .Values.relay.drainSeconds }}
{{- $args := list (printf "--drain-timeout=%ds" $drain) }}
{{- $env := list }}
{{- $labels := dict }}
{{- $secrets := dict }}
{{- with .Values.fission }}
{{- if .enabled }}
{{- $router := .routerUrl | default (printf "http://router-internal.%s:8889" $.Release.Namespace) }}
{{- $args = append $args (print "--router-url=" $router) }}
{{- $labels = .podLabels | default dict }}
{{- if .signingSecret.name }}
{{- $env = include "kubecourier.secretVariable" (list "FISSION_INTERNAL_AUTH_SECRET" .signingSecret.name .signingSecret.key) | fromYamlArray }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.relay.endpointsSecret }}
{{- $args = append $args "--endpoints=/etc/kubecourier/endpoints/endpoints.yaml" }}
{{- $secrets = dict "endpoints" . }}
{{- end }}
{{- /* After the drain, the relay needs a moment to commit its progress and release its triggers. */}}
{{ include "kubecourier.service" (dict
  "root" . "component" "relay" "port" 9181 "token" false "grace" (add $drain 10)
  "args" $args "env" $env "labels" $labels "secrets" $secrets
) }}
