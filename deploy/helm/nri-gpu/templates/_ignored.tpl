{{/* Gives a line for each value that has no effect. nri-gpu reports each as a finding, so that no upgrade is refused for one. */}}
{{- define "nri-gpu.ignored" -}}
{{- $root := . -}}
{{- $plugin := .Values.devicePlugin -}}
{{- $causes := dict -}}

{{- if not $plugin.enabled -}}
{{- range list "config" "env" "resources" -}}
{{- $_ := set $causes (print "devicePlugin." .) "devicePlugin.enabled is false, and another chart's plugin takes that chart's values" -}}
{{- end -}}
{{- else if eq $plugin.provider "builtin" -}}
{{- $_ := set $causes "devicePlugin.resources" "it is for NVIDIA's plugin, and devicePlugin.provider is builtin" -}}
{{- else if .Values.dra.enabled -}}
{{- range ternary (list "config" "env" "resources") (list "resources") (eq $plugin.provider "nvidia") -}}
{{- $_ := set $causes (print "devicePlugin." .) "NVIDIA's plugin does not run under dra.enabled" -}}
{{- end -}}
{{- end -}}

{{- range $name, $section := .Values.prometheus -}}
{{- if not $section.enabled -}}
{{- $_ := set $causes (print "prometheus." $name) (printf "prometheus.%s.enabled is false" $name) -}}
{{- end -}}
{{- end -}}

{{- if and (eq (toString .Values.updateStrategy.type) "OnDelete") .Values.updateStrategy.rollingUpdate -}}
{{- $_ := set $causes "updateStrategy.rollingUpdate" "updateStrategy.type is OnDelete" -}}
{{- end -}}

{{- $valueOf := dict
  "NRI_GPU_STATE_DIR" "stateDir" "NRI_GPU_KUBELET_DIR" "kubeletDir" "NRI_GPU_CRI_SOCKET" "criSocket"
  "NRI_GPU_TRUSTED_NAMESPACES" "trustedNamespaces" "NRI_GPU_RUNTIME_HANDLERS" "runtimeHandlers"
  "NRI_GPU_MISSED_CONTAINERS" "missedContainers" "NRI_GPU_VALIDATOR_FILES" "validatorFiles" "NRI_GPU_EXCLUDE_GPUS" "excludeGPUs"
  "NRI_GPU_LIBRARY_DIRS" "libraryDirs" "NRI_GPU_TOOL_DIRS" "toolDirs" "NRI_GPU_MODULES" "modules" "NRI_GPU_MODULE_PARAMETERS" "moduleParameters"
  "NRI_GPU_LOG_LEVEL" "logLevel" "NRI_GPU_OUTPUT" "logFormat" "NRI_GPU_GPU_RULES" "gpus" "NRI_GPU_GPU_METRICS" "gpuMetrics.enabled" -}}
{{- $keyOf := dict
  "MIG_STRATEGY" "flags.migStrategy" "FAIL_ON_INIT_ERROR" "flags.failOnInitError" "DEVICE_DISCOVERY_STRATEGY" "flags.deviceDiscoveryStrategy"
  "GDS_ENABLED" "flags.gdsEnabled" "GDRCOPY_ENABLED" "flags.gdrcopyEnabled" "MOFED_ENABLED" "flags.mofedEnabled"
  "NVIDIA_DRIVER_ROOT" "flags.nvidiaDriverRoot" "NVIDIA_DEV_ROOT" "flags.nvidiaDevRoot" "NVIDIA_CDI_HOOK_PATH" "flags.plugin.nvidiaCTKPath"
  "PASS_DEVICE_SPECS" "flags.plugin.passDeviceSpecs" "DEVICE_LIST_STRATEGY" "flags.plugin.deviceListStrategy"
  "DEVICE_ID_STRATEGY" "flags.plugin.deviceIDStrategy" "CDI_ANNOTATION_PREFIX" "flags.plugin.cdiAnnotationPrefix"
  "CONTAINER_DRIVER_ROOT" "flags.plugin.containerDriverRoot" "SHARED_DEVICES_ALLOCATION_POLICY" "flags.plugin.sharedDevicesAllocationPolicy"
  "IMEX_CHANNEL_IDS" "imex.channelIDs" "IMEX_REQUIRED" "imex.required" -}}

{{- range .Values.env -}}
{{- if hasKey $valueOf .name -}}
{{- $_ := set $causes (get $valueOf .name) (printf "%s in env wins over it" .name) -}}
{{- else if hasKey $keyOf .name -}}
{{- printf "%s in env has no effect: only NVIDIA's plugin reads it; set devicePlugin.config.%s\n" .name (get $keyOf .name) -}}
{{- end -}}
{{- end -}}

{{- if include "nri-gpu.nvidia" . -}}
{{- if include "nri-gpu.usesCDI" . -}}
{{- range list "NVIDIA_DRIVER_ROOT" "NVIDIA_DEV_ROOT" "NVIDIA_CDI_HOOK_PATH" -}}
{{- $_ := set $causes (print "devicePlugin.config." (get $keyOf .)) "the chart sets it for the CDI strategies" -}}
{{- end -}}
{{- end -}}
{{- range $plugin.env -}}
{{- if hasKey $keyOf .name -}}
{{- $_ := set $causes (print "devicePlugin.config." (get $keyOf .name)) (printf "%s in devicePlugin.env wins over it" .name) -}}
{{- else if hasPrefix "NRI_GPU_" .name -}}
{{- printf "%s in devicePlugin.env has no effect: nri-gpu takes its variables from env\n" .name -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml -}}
{{- range $path, $cause := $causes -}}
{{- $isSet := ne (include "nri-gpu.valueAt" (list $root.Values $path)) (include "nri-gpu.valueAt" (list $defaults $path)) -}}
{{- if $isSet }}{{ printf "%s has no effect: %s\n" $path $cause }}{{ end -}}
{{- end -}}

{{- $own := include "nri-gpu.selector" (list . "plugin") | fromYaml -}}
{{- range $labels := list "commonLabels" "podLabels" -}}
{{- range $name, $value := get $root.Values $labels -}}
{{- if and (hasKey $own $name) (ne $value (get $own $name)) -}}
{{- printf "%s in %s has no effect: the chart selects its pods by that label\n" $name $labels -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list VALUES "a.b.c"), and gives that value as JSON. */}}
{{- define "nri-gpu.valueAt" -}}
{{- $value := first . -}}
{{- range $key := splitList "." (last .) -}}
{{- if kindIs "map" $value }}{{ $value = index $value $key }}{{ end -}}
{{- end -}}
{{- toJson $value -}}
{{- end -}}

{{/* NVIDIA's charts take several named configs, of which a plugin here would read none. An upgrade gets a finding from nri-gpu instead. */}}
{{- define "nri-gpu.refuseNamedConfigs" -}}
{{- range $key, $value := .Values.devicePlugin.config -}}
{{- $isSection := has (lower $key) (list "version" "flags" "sharing" "imex" "resources") -}}
{{- $holdsConfigs := or (has $key (list "map" "data" "name")) (regexMatch `(sharing|flags)"?:` (toJson $value)) -}}
{{- if and $.Release.IsInstall $value $holdsConfigs (not $isSection) -}}
{{- $problem := printf "devicePlugin.config.%s would have no effect: this chart takes one config for all nodes, with no name and no ConfigMap of yours. Put that config's own keys under devicePlugin.config, as in {sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}" $key -}}
{{- with include "nri-gpu.rulesOfNamedConfigs" $.Values.devicePlugin.config -}}
{{- $problem = printf "%s. Or, to share as those configs do, set devicePlugin.provider: builtin, and put these rules in their place:\n\ngpus:%s" $problem . -}}
{{- end -}}
{{- fail $problem -}}
{{- end -}}
{{- end -}}
{{- end -}}
