apiVersion: v1
kind: Namespace
metadata:
  name: nri-gpu
  labels:
    pod-security.kubernetes.io/enforce: privileged
