{{- define "nri-gpu.dra.args" -}}
- --dra
- --kubelet-dir={{ clean .Values.kubeletDir }}
{{- end -}}

{{/*
Only root may make a socket in the kubelet's folders. As their owner, it needs no capability for that.
With a group of its own, the kernel does not let it look into root's other processes under hostPID.
*/}}
{{- define "nri-gpu.dra.securityContext" -}}
runAsUser: 0
runAsGroup: 59834
{{- end -}}

{{/* The kubelet dials the paths that the driver names, so each folder has the host's path in the container. */}}
{{- define "nri-gpu.dra.mounts" -}}
- {name: plugins-registry, mountPath: {{ clean .Values.kubeletDir }}/plugins_registry}
- {name: dra-sockets, mountPath: {{ clean .Values.kubeletDir }}/plugins/gpu.nri-gpu.io}
{{- end -}}

{{- define "nri-gpu.dra.volumes" -}}
- {name: plugins-registry, hostPath: {path: {{ clean .Values.kubeletDir }}/plugins_registry}}
- {name: dra-sockets, hostPath: {path: {{ clean .Values.kubeletDir }}/plugins/gpu.nri-gpu.io}}
{{- end -}}

{{/* Fails if the cluster cannot do what the values under dra ask for. */}}
{{- define "nri-gpu.dra.check" -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- if and .Values.dra.enabled (semverCompare "<1.34.0-0" $version) -}}
{{- fail (printf "dra.enabled needs Kubernetes 1.34, and this is %s: upgrade the cluster, or use devicePlugin.provider=builtin instead. For helm template, name the cluster's version with --kube-version" $version) -}}
{{- end -}}
{{- if .Values.dra.extendedResource -}}
{{- include "nri-gpu.dra.checkExtendedResource" . -}}
{{- end -}}
{{- end -}}

{{/*
Before 1.36 the feature gate is off by default, and a chart cannot read gates. But the API server drops
a class's extendedResourceName while the gate is off, so any class that has one shows that it is on.
*/}}
{{- define "nri-gpu.dra.checkExtendedResource" -}}
{{- if not .Values.dra.enabled -}}
{{- fail "dra.extendedResource needs the DRA driver: set dra.enabled=true, or dra.extendedResource=false" -}}
{{- end -}}
{{- if include "nri-gpu.builtin" . -}}
{{- fail "dra.extendedResource and the built-in device plugin would both serve nvidia.com/gpu: set devicePlugin.enabled=false, or dra.extendedResource=false" -}}
{{- end -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- $gateIsOn := semverCompare ">=1.36.0-0" $version -}}
{{- range (lookup "resource.k8s.io/v1" "DeviceClass" "" "").items -}}
{{- $resource := .spec.extendedResourceName | default "" -}}
{{- if and (eq $resource "nvidia.com/gpu") (ne .metadata.name "gpu.nri-gpu.io") -}}
{{- fail (printf "dra.extendedResource: the DeviceClass %s serves nvidia.com/gpu already, and the scheduler uses only one class for a resource: remove that class or its extendedResourceName first" .metadata.name) -}}
{{- end -}}
{{- if $resource }}{{ $gateIsOn = true }}{{ end -}}
{{- end -}}
{{- if not $gateIsOn -}}
{{- fail (printf "dra.extendedResource needs Kubernetes 1.36, and this is %s. With the feature gate DRAExtendedResource on, 1.34 will do: show that by `kubectl apply -f deploy/examples/gate-check.yaml`, and try again (docs/claims.md)" $version) -}}
{{- end -}}
{{- end -}}
