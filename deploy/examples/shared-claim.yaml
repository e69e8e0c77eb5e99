# One GPU from a DRA claim, in two containers. It needs Kubernetes 1.34 and NVIDIA's DRA driver.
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
            deviceClassName: gpu.nvidia.com
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-shared-claim
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: one-gpu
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
