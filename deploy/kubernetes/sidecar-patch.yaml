# Adds the sidecar to a Deployment, or to anything else with a pod template.
#   kubectl patch deployment NAME --patch-file sidecar-patch.yaml
spec:
  template:
    spec:
      # The sidecar sees the processes of this pod, and of no other.
      shareProcessNamespace: true
      initContainers:
        - name: ringside
          image: ringside:0.1.0
          # This makes it a sidecar: it starts before the application and stops after it. It has no
          # probes, since the application would have to wait for them.
          restartPolicy: Always
          args: [daemon, --sidecar]
          # Every option of `ringside daemon` can be set here.
          env:
            - {name: RINGSIDE_FREQ, value: "99"}
            - {name: RINGSIDE_KEEP, value: 5m}
            - {name: RINGSIDE_OUTPUT, value: /var/lib/ringside}
            - {name: RINGSIDE_SAVE_DIR, value: /var/lib/ringside}
            - {name: RINGSIDE_ROTATE, value: 10m}
            - {name: RINGSIDE_RETAIN_SIZE, value: 64M}
            - {name: RINGSIDE_SOCKET, value: /run/ringside/control.sock}
            # On the pod's loopback, for `kubectl port-forward`. ":7464" opens it to the cluster.
            - {name: RINGSIDE_LISTEN, value: "7464"}
            - {name: RINGSIDE_TOKEN_FILE, value: /etc/ringside/token}
            - {name: RINGSIDE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: RINGSIDE_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: RINGSIDE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: 500m, memory: 64Mi}
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add:
                - BPF                 # load the programs and their maps
                - PERFMON             # open the timers, and let the programs read stacks
                - SYS_PTRACE          # see the mappings of other users' processes; snapshots
                - DAC_READ_SEARCH     # read their programs, for unwind data and names
                - DAC_OVERRIDE        # ask their .NET runtime for names, on its socket
                - CHECKPOINT_RESTORE  # optional: read programs that are deleted or only in memory
                - SYSLOG              # optional: name kernel frames
          volumeMounts:
            - {name: ringside-traces, mountPath: /var/lib/ringside}
            - {name: ringside-run, mountPath: /run/ringside}
            - {name: ringside-secret, mountPath: /etc/ringside, readOnly: true}
      volumes:
        # No sizeLimit: passing one would evict the application. RINGSIDE_RETAIN_SIZE bounds the files.
        - {name: ringside-traces, emptyDir: {}}
        - {name: ringside-run, emptyDir: {}}
        # Optional, so that the pod starts without it.
        - {name: ringside-secret, secret: {secretName: ringside, optional: true, defaultMode: 0400}}
