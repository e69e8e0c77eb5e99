# The sidecar sees the GPU that main was allocated, and takes no second one.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-sidecar
  annotations:
    devices.nri-gpu.io/container.monitor: allocated
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        limits:
          nvidia.com/gpu: 1
    - name: monitor
      image: debian:stable-slim
      command: [nvidia-smi, -L]
