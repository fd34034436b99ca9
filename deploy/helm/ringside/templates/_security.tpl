{{/*
The container's securityContext, given the user's. A field of the user's replaces ours whole, but
added capabilities join ours. These defaults are not in values.yaml, since `helm upgrade
--reuse-values` does not read that file.
*/}}
{{- define "ringside.securityContext" -}}
{{- $values := include "ringside.values" . | fromJson }}
{{- $given := $values.securityContext | default dict }}
{{- $context := include "ringside.defaultSecurityContext" . | fromYaml }}
{{- range $field, $value := omit $given "capabilities" }}
  {{- /* `--reuse-values` keeps a profile's name when its type changes, which Kubernetes refuses. */}}
  {{- if and (kindIs "map" $value) (has $value.type (list "Unconfined" "RuntimeDefault")) }}
    {{- $_ := unset $value "localhostProfile" }}
  {{- end }}
  {{- $_ := set $context $field $value }}
{{- end }}
{{- $added := concat $context.capabilities.add ($values.extraCapabilities | default list)
      (($given.capabilities | default dict).add | default list) }}
{{- $_ := set $context.capabilities "add" (uniq $added) }}
{{- toYaml $context }}
{{- end }}

{{- define "ringside.defaultSecurityContext" -}}
# Kubernetes gives added capabilities only to root.
runAsUser: 0
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
# The default profile hides the mappings of all that it does not confine itself.
appArmorProfile: {type: Unconfined}
capabilities:
  drop: [ALL]
  add:
    {{- if .Values.sysAdmin }}
    - SYS_ADMIN           # open the timers; it includes BPF, PERFMON and CHECKPOINT_RESTORE
    {{- else }}
    - BPF                 # load the programs and their maps
    - PERFMON             # open the timers, and let the programs read stacks
    - CHECKPOINT_RESTORE  # read programs that are deleted or only in memory
    {{- end }}
    - SYS_PTRACE          # see the mappings of other users' processes; snapshots
    - DAC_READ_SEARCH     # read their programs, for unwind data and names
    - DAC_OVERRIDE        # ask their .NET runtime for names, on its socket
    - SYSLOG              # name kernel frames
{{- end }}
