image:
  # Where you pushed the result of `make image`.
  repository: ringside
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Set this where kernel.perf_event_paranoid is above 2, as on Debian.
sysAdmin: false
# On Linux 5.10: SYS_RESOURCE.
extraCapabilities: []
# Fields of the container's securityContext. Each replaces the chart's own, but `capabilities.add` adds to it.
securityContext: {}
  # seccompProfile: {type: Unconfined}                            # the chart's is RuntimeDefault
  # seLinuxOptions: {type: spc_t}                                 # the chart sets none
  # appArmorProfile: {type: Localhost, localhostProfile: NAME}    # the chart's is Unconfined

# For a policy that grants rights to an account, as OpenShift's does. Its token is never mounted.
serviceAccount:
  create: false
  # If empty: the DaemonSet's name with `create`, and else the namespace's default account.
  name: ""
  annotations: {}

# The DaemonSet's, such as {type: OnDelete} or {rollingUpdate: {maxUnavailable: 10%}}. If empty, one node at a time.
updateStrategy: {}

# Samples a second on each CPU.
frequency: 99
# How much of the recent past is held in memory.
keep: 5m

files:
  rotate: 10m
  # It needs its unit, as `keep` does.
  retainSize: 512M
  # A folder on the node. If empty, the files go with the pod.
  hostPath: ""

# HTTP, on every address of the pod. All but the health and metrics routes need the token.
port: 7464

# A Secret, which need not exist yet. Its keys are `token`, and those named under `push`.
secretName: ringside

push:
  # No push, if empty.
  url: ""
  format: ""
  every: ""
  tenant: ""
  # The Secret's keys for the credentials, and for a CA certificate.
  credentialsKey: ""
  caKey: ""
  labels: {}

# Where the kubelet keeps pods' logs. The names of the folders there say which pod is which.
podLogs: /var/log/pods

# More options of `ringside daemon`, and more variables.
extraArgs: []
extraEnv: []

# Ringside's budget is half of the memory limit.
resources:
  requests: {cpu: 50m, memory: 512Mi}
  limits: {cpu: "1", memory: 512Mi}

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64  # or arm64: that of the machine which built the image
tolerations:
  - operator: Exists
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
