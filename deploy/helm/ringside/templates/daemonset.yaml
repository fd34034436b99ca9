{{- $values := include "ringside.values" . | fromJson -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "ringside.name" . }}
  namespace: {{ toJson .Release.Namespace }}
  labels:
    {{- include "ringside.labels" . | nindent 4 }}
spec:
  {{- with .Values.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "ringside.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ringside.selector" . | nindent 8 }}
        {{- range $name, $value := $values.podLabels }}
        {{ toJson $name }}: {{ toJson $value }}
        {{- end }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      # To see every process of the node.
      hostPID: true
      {{- with include "ringside.serviceAccount" . }}
      serviceAccountName: {{ toJson . }}
      {{- end }}
      # It never calls the API server.
      automountServiceAccountToken: false
      # A Service named like the chart would set variables that start with RINGSIDE_.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{ toJson $values.affinity }}
      priorityClassName: {{ toJson $values.priorityClassName }}
      containers:
        - name: ringside
          image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .Chart.AppVersion) | toJson }}
          imagePullPolicy: {{ toJson $values.image.pullPolicy }}
          args:
            - daemon
            - --all-cpus
            - {{ include "ringside.option" (list "freq" $values.frequency) }}
            - {{ include "ringside.option" (list "keep" $values.keep) }}
            - --output=/var/lib/ringside
            - --save-dir=/var/lib/ringside
            - {{ include "ringside.option" (list "rotate" $values.files.rotate) }}
            - {{ include "ringside.option" (list "retain-size" $values.files.retainSize) }}
            # On a whole node, something is always being killed.
            - --no-save-on-signal
            - --listen=:{{ atoi $values.port }}
            - --token-file=/etc/ringside/token
            {{- if $values.push.url }}
            {{- with $values.push }}
            - {{ include "ringside.option" (list "push" .url) }}
            {{- range $name := list "format" "every" "tenant" }}
            {{- with get $values.push $name }}
            - {{ include "ringside.option" (list (print "push-" $name) .) }}
            {{- end }}
            {{- end }}
            {{- with .credentialsKey }}
            - {{ include "ringside.option" (list "push-credentials" (print "/etc/ringside/" .)) }}
            {{- end }}
            {{- with .caKey }}
            - {{ include "ringside.option" (list "push-ca" (print "/etc/ringside/" .)) }}
            {{- end }}
            {{- range $name, $value := .labels }}
            {{- /* A bare comma would start another label. */}}
            {{- $label := printf "%s=%s" $name ($value | default "") | replace "," `\,` }}
            - {{ include "ringside.option" (list "label" $label) }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - {name: RINGSIDE_SOCKET, value: /run/ringside/control.sock}
            - {name: RINGSIDE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ atoi $values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "ringside.securityContext" . | nindent 12 }}
          volumeMounts:
            - {name: traces, mountPath: /var/lib/ringside}
            - {name: run, mountPath: /run/ringside}
            - {name: secret, mountPath: /etc/ringside, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: traces
          {{- with $values.files.hostPath }}
          hostPath: {path: {{ toJson . }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: run, emptyDir: {}}
        - name: secret
          secret: {secretName: {{ toJson $values.secretName }}, optional: true, defaultMode: 0400}
        - name: pod-logs
          hostPath: {path: {{ toJson $values.podLogs }}, type: Directory}
