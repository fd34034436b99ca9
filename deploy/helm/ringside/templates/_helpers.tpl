{{- define "ringside.name" -}}
{{ ternary .Release.Name (printf "%s-ringside" .Release.Name) (contains "ringside" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ringside.selector" -}}
app.kubernetes.io/name: ringside
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
