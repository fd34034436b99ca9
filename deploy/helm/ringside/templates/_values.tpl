{{/*
Helm reads an unquoted word as a number or a boolean if it can, and Kubernetes and Ringside want
text nearly everywhere. "ringside.values" gives the chart's values as JSON, with all such words as
text again. Values whose type is their meaning, such as `sysAdmin` and `resources`, are not in it.

If the context has a dict `guesses`, that gets each word that may have been typed another way.
*/}}
{{- define "ringside.values" -}}
{{- $values := pick .Values "image" "imagePullSecrets" "extraCapabilities" "securityContext"
      "serviceAccount" "frequency" "keep" "files" "port" "secretName" "push" "podLogs" "extraArgs"
      "extraEnv" "nodeSelector" "tolerations" "affinity" "priorityClassName" "podLabels"
      "podAnnotations" }}
{{- include "ringside.json" (dict "value" $values "path" "" "guesses" .guesses) }}
{{- end }}

{{- define "ringside.json" -}}
{{- $typed := join "|" (list `^securityContext\.\w+$` `^serviceAccount\.create$`
      `^tolerations\[\d+\]\.tolerationSeconds$` `^affinity\..*\]\.weight$`
      `^extraEnv\[\d+\]\.valueFrom\.\w+\.optional$`) }}
{{- $parts := list }}
{{- if kindIs "map" .value }}
  {{- range $key, $value := .value }}
    {{- $path := printf "%s.%s" $.path $key | trimPrefix "." }}
    {{- $json := include "ringside.json" (dict "value" $value "path" $path "guesses" $.guesses) }}
    {{- $parts = append $parts (printf "%s:%s" (toJson $key) $json) }}
  {{- end }}
  {{- join "," $parts | printf "{%s}" }}
{{- else if kindIs "slice" .value }}
  {{- range $index, $value := .value }}
    {{- $path := printf "%s[%d]" $.path $index }}
    {{- $json := include "ringside.json" (dict "value" $value "path" $path "guesses" $.guesses) }}
    {{- $parts = append $parts $json }}
  {{- end }}
  {{- join "," $parts | printf "[%s]" }}
{{- else if or (kindIs "string" .value) (kindIs "invalid" .value) (regexMatch $typed .path) }}
  {{- toJson .value }}
{{- else if has .path (list "keep" "files.retainSize") }}
  {{- fail (printf "%s is %s, with no unit; give one, as in %s" .path (toJson .value)
        (ternary "5m" "512M" (eq .path "keep"))) }}
{{- else if has .path (list "frequency" "port" "files.rotate" "push.every") }}
  {{- /* An amount is the same however it was spelt. */}}
  {{- toJson .value | toJson }}
{{- else }}
  {{- include "ringside.word" . | toJson }}
{{- end }}
{{- end }}

{{/* `--set` gives whole numbers exactly. A values file gives every number as a float. */}}
{{- define "ringside.word" -}}
{{- $text := toJson .value }}
{{- if kindIs "float64" .value }}
  {{- $lost := "" }}
  {{- if ne .value (floor .value) }}
    {{- $lost = "1.10 and 1.1 are the same number" }}
  {{- else if or (ge .value 9007199254740992.0) (le .value -9007199254740992.0) }}
    {{- $lost = "so large a number loses digits" }}
  {{- else if and (eq .path "image.tag") (lt .value 10.0) }}
    {{- $lost = printf "%s.0 and %s are the same number" $text $text }}
  {{- end }}
  {{- if $lost }}
    {{- fail (printf "%s has no quotes, so YAML read it as the number %s, and %s; put it in quotes, or use --set-string"
          .path $text $lost) }}
  {{- end }}
{{- end }}
{{- if and (kindIs "map" .guesses) (not (kindIs "int64" .value)) }}
  {{- $_ := set .guesses .path $text }}
{{- end }}
{{- $text }}
{{- end }}
