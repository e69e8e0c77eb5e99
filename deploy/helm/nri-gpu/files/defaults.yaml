# Made from values.yaml by `make manifest`. Templates cannot read that file, and need it for values that are left blank.
enabled: true
nameOverride: ""
fullnameOverride: ""
commonLabels: {}
image:
  repository: localhost/nri-gpu
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
trustedNamespaces: []
runtimeHandlers: [runc, crun]
missedContainers: restart
validatorFiles: true
stateDir: /var/nri-gpu
kubeletDir: /var/lib/kubelet
criSocket: /run/containerd/containerd.sock
excludeGPUs: []
gpus: []
libraryDirs: []
toolDirs: []
modules: [nvidia, nvidia_uvm, nvidia_drm, nvidia_modeset]
moduleParameters: []
logFormat: text
logLevel: info
env: []
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi
nodeSelector: {}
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
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
priorityClassName: system-node-critical
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0
runtimeClassAlias:
  enabled: false
nodeLabels:
  enabled: false
events:
  enabled: false
gpuMetrics:
  enabled: false
dra:
  enabled: false
  extendedResource: false
prometheus:
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    namespace: ""
    labels: {}
devicePlugin:
  enabled: true
  provider: nvidia
  image:
    repository: nvcr.io/nvidia/k8s-device-plugin
    tag: v0.20.2
    digest: ""
    pullPolicy: IfNotPresent
  config: {}
  env: []
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
