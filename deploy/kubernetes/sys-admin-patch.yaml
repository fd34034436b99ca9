# For nodes whose kernel.perf_event_paranoid is above 2, as Debian's is. Apply it after the sidecar:
#   kubectl patch deployment NAME --patch-file sys-admin-patch.yaml
spec:
  template:
    spec:
      initContainers:
        - name: ringside
          securityContext:
            capabilities:
              add:
                - SYS_ADMIN        # open the timers; it includes BPF, PERFMON and CHECKPOINT_RESTORE
                - SYS_PTRACE       # see the mappings of other users' processes; snapshots
                - DAC_READ_SEARCH  # read their programs, for unwind data and names
                - DAC_OVERRIDE     # ask their .NET runtime for names, on its socket
                - SYSLOG           # optional: name kernel frames
