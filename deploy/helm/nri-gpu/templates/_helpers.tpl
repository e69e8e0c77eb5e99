{{/* Gives each blank value its default, and is "true" if the chart is enabled. Each template starts with it. */}}
{{- define "nri-gpu.enabled" -}}
{{- include "nri-gpu.fill" (list .Values (.Files.Get "files/defaults.yaml" | fromYaml)) -}}
{{- if .Values.enabled }}true{{ end -}}
{{- end -}}

{{/* Takes (list VALUES DEFAULTS). A blank affinity means every node, and a blank part of resources means none. */}}
{{- define "nri-gpu.fill" -}}
{{- $values := first . -}}
{{- range $key, $default := omit (last .) "affinity" -}}
{{- $value := index $values $key -}}
{{- if or (kindIs "invalid" $value) (and (eq (toString $value) "") (ne $key "priorityClassName")) -}}
{{- $_ := set $values $key $default -}}
{{- else if and (kindIs "map" $default) (not (has $key (list "resources" "updateStrategy"))) -}}
{{- include "nri-gpu.fill" (list $value $default) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "nri-gpu.name" -}}
{{- $name := .Values.nameOverride | default "nri-gpu" -}}
{{- .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name)) | trunc 49 | trimSuffix "-" -}}
{{- end -}}

{{/* Both take (list ROOT COMPONENT). */}}
{{- define "nri-gpu.selector" -}}
app.kubernetes.io/name: nri-gpu
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "nri-gpu.labels" -}}
{{- $root := first . -}}
{{- $own := dict "app.kubernetes.io/version" $root.Chart.AppVersion "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge (include "nri-gpu.selector" . | fromYaml) $own $root.Values.commonLabels | toYaml -}}
{{- end -}}

{{/* Takes (list ROOT IMAGE). YAML reads 1.0 as 1 and 1.10 as 1.1, so only a build number may go without quotes. */}}
{{- define "nri-gpu.image" -}}
{{- $image := last . -}}
{{- $tag := eq (toString $image.tag) "" | ternary (first .).Chart.AppVersion $image.tag -}}
{{- if and (kindIs "float64" $tag) (or (lt $tag 100.0) (gt $tag 1e15) (ne $tag (floor $tag))) -}}
{{- fail (printf "the tag of %s was read as the number %v; put it in quotes, as in tag: \"1.0\"" $image.repository $tag) -}}
{{- end -}}
image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{/* Each is "true" if that device plugin runs, and else empty. NVIDIA's would give out the GPUs of our DRA driver too. */}}
{{- define "nri-gpu.nvidia" -}}
{{- if and .Values.devicePlugin.enabled (ne .Values.devicePlugin.provider "builtin") (not .Values.dra.enabled) }}true{{ end -}}
{{- end -}}

{{- define "nri-gpu.builtin" -}}
{{- if and .Values.devicePlugin.enabled (ne .Values.devicePlugin.provider "nvidia") }}true{{ end -}}
{{- end -}}

{{/* Is "true" if NVIDIA's plugin writes a CDI spec of its own. */}}
{{- define "nri-gpu.usesCDI" -}}
{{- if regexMatch "cdi-(cri|annotations)" (toJson (list .Values.devicePlugin.config .Values.devicePlugin.env)) }}true{{ end -}}
{{- end -}}

{{/* Is "true" if nri-gpu's pod has the device plugin's config: to serve it, or to report what NVIDIA's plugin ignores of it. */}}
{{- define "nri-gpu.hasConfig" -}}
{{- if or (include "nri-gpu.builtin" .) (and (include "nri-gpu.nvidia" .) .Values.devicePlugin.config) }}true{{ end -}}
{{- end -}}

{{/* The variable in env wins over the value, and both DaemonSets must agree. */}}
{{- define "nri-gpu.excluded" -}}
{{- $list := join "," .Values.excludeGPUs -}}
{{- range .Values.env }}{{ if eq .name "NRI_GPU_EXCLUDE_GPUS" }}{{ $list = .value }}{{ end }}{{ end -}}
{{- $list | default "none" -}}
{{- end -}}

{{/* The config file of either device plugin. */}}
{{- define "nri-gpu.deviceConfig" -}}
{{- $plugin := .Values.devicePlugin -}}
{{- include "nri-gpu.refuseNamedConfigs" . -}}
{{- $config := merge (deepCopy ($plugin.config | default dict)) (dict "version" "v1") -}}
{{- if ($config.sharing | default dict).mps -}}
{{- fail "devicePlugin.config.sharing.mps needs NVIDIA's MPS control daemon, which this chart does not run under provider: nvidia or builtin: set devicePlugin.enabled=false and use the GPU Operator (docs/nvidia.md)" -}}
{{- end -}}
{{- if and (ne (include "nri-gpu.excluded" .) "none") (regexMatch `(?i)"deviceIDStrategy":"index"|"DEVICE_ID_STRATEGY","value":"index"` (toJson (list $config $plugin.env))) -}}
{{- fail "excludeGPUs cannot go with the device plugin's deviceIDStrategy: index, because it would shift the indices; use uuid" -}}
{{- end -}}
{{- if and (include "nri-gpu.builtin" .) $plugin.env -}}
{{- fail "devicePlugin.env is only for provider: nvidia, and the built-in device plugin would not see it; move those settings to devicePlugin.config" -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* The config as nri-gpu gets it. MIG_STRATEGY wins in NVIDIA's plugin, and decides which names can be shared. */}}
{{- define "nri-gpu.ownConfig" -}}
{{- $config := include "nri-gpu.deviceConfig" . | fromYaml -}}
{{- range .Values.devicePlugin.env -}}
{{- if eq .name "MIG_STRATEGY" }}{{ $config = mergeOverwrite $config (dict "flags" (dict "migStrategy" (.value | default "mixed"))) }}{{ end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* Many hands can create pods in default and kube-system, so installing there does not make them trusted. */}}
{{- define "nri-gpu.trusted" -}}
{{- $trusted := .Values.trustedNamespaces | default list -}}
{{- if not (has .Release.Namespace (list "default" "kube-system")) -}}
{{- $trusted = prepend $trusted .Release.Namespace -}}
{{- else if and (include "nri-gpu.nvidia" .) (not (has .Release.Namespace $trusted)) -}}
{{- fail (printf "the device plugin must run in a trusted namespace, and %[1]q is trusted only on request: install with --namespace nri-gpu, or set trustedNamespaces={%[1]s}, which lets every pod there take any GPU" .Release.Namespace) -}}
{{- end -}}
{{- $trusted | uniq | join "," -}}
{{- end -}}

{{/* Settings are variables, so that `kubectl exec ... nri-gpu doctor` has them too. */}}
{{- define "nri-gpu.env" -}}
{{- $onlyChecksConfig := and (include "nri-gpu.hasConfig" .) (not (include "nri-gpu.builtin" .)) -}}
{{- $settings := dict
  "HOST_ROOT" "/host"
  "LISTEN" ":9834"
  "STATE_DIR" (clean .Values.stateDir)
  "KUBELET_DIR" .Values.kubeletDir
  "CRI_SOCKET" .Values.criSocket
  "TRUSTED_NAMESPACES" (include "nri-gpu.trusted" .)
  "RUNTIME_HANDLERS" (join "," .Values.runtimeHandlers | default ",")
  "MISSED_CONTAINERS" .Values.missedContainers
  "VALIDATOR_FILES" (toString .Values.validatorFiles)
  "EXCLUDE_GPUS" (include "nri-gpu.excluded" .)
  "DEVICE_PLUGIN" (include "nri-gpu.builtin" . | default "false")
  "DEVICE_PLUGIN_CONFIG" (ternary "/config/config.yaml" "" (eq (include "nri-gpu.builtin" .) "true"))
  "NVIDIA_PLUGIN_CONFIG" (ternary "" "/config/config.yaml" (empty $onlyChecksConfig))
  "GPU_RULES" (ternary "" "/rules/gpus.yaml" (empty .Values.gpus))
  "GPU_METRICS" (ternary "true" "" .Values.gpuMetrics.enabled)
  "DRA" (ternary "true" "" .Values.dra.enabled)
  "IGNORED_VALUES" (include "nri-gpu.ignored" . | trim)
  "EXPECT_DEVICE_PLUGIN" (include "nri-gpu.nvidia" . | default "false")
  "LIBRARY_DIRS" (join "," .Values.libraryDirs)
  "TOOL_DIRS" (join "," .Values.toolDirs)
  "MODULES" (join "," .Values.modules | default "none")
  "MODULE_PARAMETERS" (join "," .Values.moduleParameters)
  "LOG_LEVEL" .Values.logLevel
  "OUTPUT" .Values.logFormat -}}
{{- $given := dict -}}
{{- range .Values.env }}{{ $_ := set $given .name true }}{{ end -}}
{{- $needsNodeName := or .Values.gpus .Values.gpuMetrics.enabled $given.NRI_GPU_GPU_RULES $given.NRI_GPU_GPU_METRICS -}}
{{- range .Values.env }}{{ if hasPrefix "NRI_GPU_" .name }}{{ $_ := unset $settings (trimPrefix "NRI_GPU_" .name) }}{{ end }}{{ end -}}
env:
{{- range $name, $value := $settings }}
{{- if $value }}
  - name: NRI_GPU_{{ $name }}
    value: {{ $value | quote }}
{{- end }}
{{- end }}
{{- if and $needsNodeName (not $given.NRI_GPU_NODE_NAME) }}
  - name: NRI_GPU_NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end }}
{{- with .Values.env }}
{{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* What the init container and the plugin have in common. */}}
{{- define "nri-gpu.container" -}}
{{ include "nri-gpu.image" (list . .Values.image) }}
{{ include "nri-gpu.env" . }}
securityContext:
  privileged: true
  readOnlyRootFilesystem: true
resources: {{- toYaml (.Values.resources | default dict) | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: host, mountPath: /host, mountPropagation: HostToContainer, readOnly: true}
  - {name: dev, mountPath: /host/dev, mountPropagation: HostToContainer}
  - {name: run, mountPath: /host/run, mountPropagation: HostToContainer}
  - {name: state, mountPath: /host{{ clean .Values.stateDir }}, mountPropagation: HostToContainer}
  {{- if include "nri-gpu.builtin" . }}
  - {name: device-plugins, mountPath: /host/var/lib/kubelet/device-plugins}
  {{- end }}
  {{- if include "nri-gpu.hasConfig" . }}
  - {name: config, mountPath: /config, readOnly: true}
  {{- end }}
  {{- if .Values.gpus }}
  - {name: rules, mountPath: /rules, readOnly: true}
  {{- end }}
{{- end -}}

{{- define "nri-gpu.placement" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}
