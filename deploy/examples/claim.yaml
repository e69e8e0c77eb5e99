# One GPU from a DRA claim. It needs dra.enabled. `kubectl logs gpu-claim` lists it.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nri-gpu.io
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-claim
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: one-gpu
  containers:
    - name: main
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: gpu}]
