# One GPU. `kubectl logs gpu-limit` lists it.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-limit
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        limits:
          nvidia.com/gpu: 1
