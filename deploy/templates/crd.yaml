{{- /*
The two files are links into schemas/. They are not in crds/, which Helm never upgrades.

Deleting the CRD would delete every WatchTrigger. Deleting the policies would let in triggers that
the next install then serves. So both outlive the release.
*/}}
{{- $files := dict "crd" .Values.crd.enabled "admission" .Values.admissionPolicies.enabled }}
{{- range $file, $enabled := $files }}
{{- if $enabled }}
{{- $text := $.Files.Get (printf "files/%s.yaml" $file) }}
{{- range regexSplit "(?m)^---\\s*$" $text -1 }}
{{- $object := fromYaml . }}
{{- if not $object.kind }}
{{- fail (printf "files/%s.yaml should be a link into schemas/: clone with core.symlinks=true, or use a packaged chart" $file) }}
{{- end }}
{{- $_ := set $object.metadata "annotations" (include "kubecourier.keep" $ | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
