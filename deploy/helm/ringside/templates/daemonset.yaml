apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "ringside.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ringside.selector" . | nindent 4 }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  selector:
    matchLabels:
      {{- include "ringside.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ringside.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      # To see every process of the node.
      hostPID: true
      # It never calls the API server.
      automountServiceAccountToken: false
      # A Service named like the chart would set variables that start with RINGSIDE_.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      containers:
        - name: ringside
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - --all-cpus
            - --freq={{ .Values.frequency }}
            - --keep={{ .Values.keep }}
            - --output=/var/lib/ringside
            - --save-dir=/var/lib/ringside
            - --rotate={{ .Values.files.rotate }}
            - --retain-size={{ .Values.files.retainSize }}
            # On a whole node, something is always being killed.
            - --no-save-on-signal
            - --listen=:{{ .Values.port }}
            - --token-file=/etc/ringside/token
            {{- if .Values.push.url }}
            {{- with .Values.push }}
            - {{ printf "--push=%s" .url | quote }}
            {{- range $name := list "format" "every" "tenant" }}
            {{- with include "ringside.text" (get $.Values.push $name) }}
            - {{ printf "--push-%s=%s" $name . | quote }}
            {{- end }}
            {{- end }}
            {{- with .credentialsKey }}
            - --push-credentials=/etc/ringside/{{ . }}
            {{- end }}
            {{- with .caKey }}
            - --push-ca=/etc/ringside/{{ . }}
            {{- end }}
            {{- range $name, $value := .labels }}
            - {{ printf "--label=%s=%s" $name (include "ringside.text" $value) | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: RINGSIDE_SOCKET, value: /run/ringside/control.sock}
            - {name: RINGSIDE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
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
                - SYSLOG              # name kernel frames
                {{- range .Values.extraCapabilities }}
                - {{ quote . }}
                {{- end }}
          volumeMounts:
            - {name: traces, mountPath: /var/lib/ringside}
            - {name: run, mountPath: /run/ringside}
            - {name: secret, mountPath: /etc/ringside, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: traces
          {{- with .Values.files.hostPath }}
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: run, emptyDir: {}}
        - name: secret
          secret: {secretName: {{ quote .Values.secretName }}, optional: true, defaultMode: 0400}
        - name: pod-logs
          hostPath: {path: {{ quote .Values.podLogs }}, type: Directory}
