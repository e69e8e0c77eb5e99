# A MIG device of one profile. It needs dra.enabled, and a GPU that has such a device, as by the rule `mig: [3g.40gb, 2g.20gb]`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mig-3g-40gb
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig.nri-gpu.io
            selectors:
              - cel:
                  expression: device.attributes['gpu.nri-gpu.io'].profile == '3g.40gb'
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-mig-claim
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: mig-3g-40gb
  containers:
    - name: main
      image: debian:stable-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: gpu}]
