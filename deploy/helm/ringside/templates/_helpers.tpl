{{- define "ringside.name" -}}
{{ ternary .Release.Name (printf "%s-ringside" .Release.Name) (contains "ringside" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ringside.selector" -}}
app.kubernetes.io/name: ringside
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A number in a values file is a float, which would be printed as 1.234567e+06. */}}
{{- define "ringside.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end }}
{{- end }}
