# Profiles a container of a running pod, with no restart:
#   kubectl debug POD --target CONTAINER --container profiler --image ringside:0.1.0 \
#       --profile baseline --custom debug-profile.yaml -- ringside daemon
#   kubectl exec POD -c profiler -- ringside ctl stream main -d 30s >app.trace
#   kubectl exec POD -c profiler -- ringside ctl quit
env:
  - {name: RINGSIDE_ALL_CPUS, value: "1"}
  - {name: RINGSIDE_FREQ, value: "99"}
  # Such a container cannot have a limit of its own, and counts towards the pod's.
  - {name: RINGSIDE_MEMORY, value: 32M}
  - {name: RINGSIDE_KEEP, value: 5m}
  - {name: RINGSIDE_NO_SAVE_ON_SIGNAL, value: "1"}
  - {name: RINGSIDE_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: RINGSIDE_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  - {name: RINGSIDE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
securityContext:
  # Kubernetes gives added capabilities only to root.
  runAsUser: 0
  runAsNonRoot: false
  allowPrivilegeEscalation: false
  seccompProfile: {type: RuntimeDefault}
  capabilities:
    drop: [ALL]
    # Where kernel.perf_event_paranoid is above 2, add SYS_ADMIN.
    add:
      - BPF                 # load the programs and their maps
      - PERFMON             # open the timers, and let the programs read stacks
      - SYS_PTRACE          # see the mappings of other users' processes; snapshots
      - DAC_READ_SEARCH     # read their programs, for unwind data and names
      - DAC_OVERRIDE        # ask their .NET runtime for names, on its socket
      - CHECKPOINT_RESTORE  # optional: read programs that are deleted or only in memory
      - SYSLOG              # optional: name kernel frames
