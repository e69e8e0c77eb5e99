# Shows the chart that Kubernetes 1.34 or 1.35 has the feature gate DRAExtendedResource on: while that is off, the API server drops the last line.
# Delete it once the chart is installed with dra.extendedResource.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gate-check.nri-gpu.io
spec:
  selectors:
    - cel: {expression: "false"}
  extendedResourceName: nri-gpu.io/gate-check
