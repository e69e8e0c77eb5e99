# A GPU with at least 40 GiB of memory. It needs dra.enabled.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nri-gpu.io
            selectors:
              - cel:
                  expression: device.capacity['gpu.nri-gpu.io'].memory.compareTo(quantity('40Gi')) >= 0
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-large-claim
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: large-gpu
  containers:
    - name: main
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: gpu}]
