# A value that is left blank takes its default. To have none of a list, write []. The one exception is affinity.

# Whether to install anything. It is for a chart that has this one as a subchart.
enabled: true
# Replaces nri-gpu in the objects' names. The labels and selectors stay.
nameOverride: ""
# Replaces the objects' whole name.
fullnameOverride: ""
# Labels for every object and pod.
commonLabels: {}

# The image of nri-gpu.
image:
  # No image is published. Build one with `make image`, push it, and name it here.
  repository: localhost/nri-gpu
  # The chart's appVersion if empty. Put it in quotes.
  tag: ""
  # Replaces the tag, as sha256:...
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# Secrets for the registry, as [{name: ...}].
imagePullSecrets: []

# Namespaces whose pods may take any GPU without an allocation, besides the chart's own.
trustedNamespaces: []
# containerd's runtime handlers to serve, besides its default one.
runtimeHandlers: [runc, crun]
# What to do with a container that started without its GPU while nri-gpu was away: report or restart.
missedContainers: restart
# Whether to write the files that the GPU Operator's pods wait for.
validatorFiles: true
# The host folder for the copy of the driver. It must be on a disk, and allow execution.
stateDir: /var/nri-gpu
# The kubelet's --root-dir. With this default, those of k0s and MicroK8s are found too.
kubeletDir: /var/lib/kubelet
# containerd's socket. With this default, those of k3s, RKE2, k0s and MicroK8s are found too.
criSocket: /run/containerd/containerd.sock
# UUIDs or PCI addresses of GPUs to keep from pods, for the whole cluster.
excludeGPUs: []
# What each GPU is for, as [{match: {model: "*A4000*"}, shares: 4}]. See docs/rules.md.
# All but powerLimitWatts need devicePlugin.provider: builtin, or dra.enabled.
gpus: []
# Host folders with the driver's libraries, if they are not found.
libraryDirs: []
# Host folders with nvidia-smi, if it is not found.
toolDirs: []
# Kernel modules to load. On Talos the machine config must load them.
modules: [nvidia, nvidia_uvm, nvidia_drm, nvidia_modeset]
# Their parameters: NAME=VALUE for nvidia, or MODULE.NAME=VALUE.
moduleParameters: []
# The format of the log: text or json.
logFormat: text
# How much to log: debug, info, warning or error.
logLevel: info
# More variables, for any other flag, as [{name: NRI_GPU_NVML_TIMEOUT, value: 1m}].
env: []

# CPU and memory of nri-gpu's container.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi
# Labels that a node must have. This and the next three are for NVIDIA's device plugin too.
nodeSelector: {}
# GPU nodes, by the labels of Talos, Node Feature Discovery or the GPU Operator. null runs it on every node.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: extensions.talos.dev/nvidia-container-toolkit-lts, operator: Exists}]
        - matchExpressions: [{key: extensions.talos.dev/nvidia-container-toolkit-production, operator: Exists}]
        - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}]
        - matchExpressions: [{key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"]}]
        - matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"]}]
        - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
# Taints that the pods tolerate. The default tolerates all of them.
tolerations:
  - operator: Exists
# Labels for the pods.
podLabels: {}
# Annotations for nri-gpu's own pods.
podAnnotations: {}
# The pods' priority. Write "" for none.
priorityClassName: system-node-critical
# The new pod connects before the old one stops, so no container is missed.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0

# For workloads that have runtimeClassName: nvidia.
runtimeClassAlias:
  # Whether to make a RuntimeClass nvidia whose handler is runc, for workloads that name it. See docs/migration.md if one exists.
  enabled: false

# The labels of GPU Feature Discovery, such as nvidia.com/gpu.product.
nodeLabels:
  # Whether to set them on each node.
  enabled: false
# A GPU's health, where kubectl describe shows it.
events:
  # Whether to keep the node condition GPUsHealthy, and to write Events on the node and on the pods that hold a GPU.
  enabled: false
# The use of each GPU and of each container, under dcgm-exporter's names.
gpuMetrics:
  # Whether to add it to the metrics.
  enabled: false
# The built-in DRA (Dynamic Resource Allocation) driver, gpu.nri-gpu.io.
dra:
  # Whether to offer GPUs to claims. It needs Kubernetes 1.34.
  enabled: false
  # Whether its class also serves limits of nvidia.com/gpu. It needs the feature gate DRAExtendedResource.
  extendedResource: false

# Monitoring.
prometheus:
  # Scraping of the metrics.
  podMonitor:
    # Whether to make a PodMonitor, for the Prometheus Operator.
    enabled: false
    # How often to scrape.
    interval: 30s
    # Labels by which your Prometheus selects it.
    labels: {}
  # Alerts.
  rules:
    # Whether to make a PrometheusRule with the alerts.
    enabled: false
    # Labels by which your Prometheus selects it.
    labels: {}
  # Graphs and tables of GPUs, holders and faults.
  dashboard:
    # Whether to make a ConfigMap with a Grafana dashboard, which Grafana's sidecar loads. It needs the podMonitor's labels node and job.
    enabled: false
    # Where to put it, if the sidecar does not watch all namespaces. The chart's own if empty.
    namespace: ""
    # More labels by which the sidecar selects it. It has grafana_dashboard: "1" already.
    labels: {}

# The device plugin tells the kubelet which GPUs the node has.
devicePlugin:
  # Whether to offer nvidia.com/gpu. Turn it off beside the GPU Operator, the DRA driver or HAMi.
  enabled: true
  # builtin is nri-gpu's own, and needs no change to containerd. nvidia runs NVIDIA's plugin, which needs NRI (the Node Resource Interface).
  # To switch on a running cluster, set both first. See docs/device-plugin.md.
  provider: nvidia
  # The image of NVIDIA's plugin, for the providers nvidia and both.
  image:
    # Change it if you have a mirror.
    repository: nvcr.io/nvidia/k8s-device-plugin
    # The version that nri-gpu is tested with.
    tag: v0.20.2
    # Replaces the tag, as sha256:...
    digest: ""
    # Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # NVIDIA's config file, for either provider, such as {flags: {migStrategy: mixed}}. There is one for all nodes, and it has no name.
  config: {}
  # More variables for NVIDIA's plugin.
  env: []
  # CPU and memory of NVIDIA's plugin.
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
