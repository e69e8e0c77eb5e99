# One GPU from a DRA claim, in two containers. It needs dra.enabled.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: shared-gpu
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
  name: gpu-shared-claim
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: shared-gpu
  containers:
    - name: first
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: gpu}]
    - name: second
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: gpu}]
