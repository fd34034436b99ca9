{{- define "ringside.name" -}}
{{ ternary .Release.Name (printf "%s-ringside" .Release.Name) (contains "ringside" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ringside.labels" -}}
{{ include "ringside.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ringside.selector" -}}
app.kubernetes.io/name: ringside
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The service account's name, or nothing for the namespace's default. */}}
{{- define "ringside.serviceAccount" -}}
{{- $account := (include "ringside.values" . | fromJson).serviceAccount | default dict }}
{{- if $account.name }}{{ $account.name }}{{ else if $account.create }}{{ include "ringside.name" . }}{{ end }}
{{- end }}

{{/*
An argument, from (list NAME VALUE). Kubernetes makes `$` of `$$`, so that is escaped, except in
`$$(VAR)`, which is how a user keeps `$(VAR)` from being replaced.
*/}}
{{- define "ringside.option" -}}
{{- $value := regexReplaceAll `(\$\$+)([^($]|$)` (last . | default "") "${1}${1}${2}" }}
{{- printf "--%s=%s" (first .) $value | toJson }}
{{- end }}
