# For nri-gpu's chart, on a cluster that has no other program of NVIDIA's. It needs Kubernetes 1.30.
# One pod does the work of the device plugin, Node Feature Discovery, GPU Feature Discovery and dcgm-exporter.
devicePlugin:
  provider: builtin
nodeLabels:
  enabled: true
events:
  enabled: true
gpuMetrics:
  enabled: true
