{{- $account := (include "ringside.values" . | fromJson).serviceAccount | default dict }}
{{- if $account.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ringside.serviceAccount" . | toJson }}
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "ringside.labels" . | nindent 4 }}
  annotations: {{ toJson $account.annotations }}
automountServiceAccountToken: false
{{- end }}
