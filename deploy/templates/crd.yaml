{{- /*
files/crd.yaml and files/admission.yaml are symbolic links into schemas/. They are rendered here,
and not kept in crds/, because Helm never upgrades what is in that folder.

An uninstall keeps both. Deleting the CRD would delete every WatchTrigger. Deleting the policies
would let people create unchecked triggers, which the next install would then serve.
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
