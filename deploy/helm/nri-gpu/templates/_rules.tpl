{{/* The file of --gpu-rules. The schema has checked each value, and this checks how they go together. */}}
{{- define "nri-gpu.rules" -}}
{{- range $i, $rule := .Values.gpus -}}
{{- with include "nri-gpu.faultInRule" $rule | default (include "nri-gpu.unservedInRule" (list $ $rule)) -}}
{{- fail (printf "gpus, rule %d: %s" (add1 $i) .) -}}
{{- end -}}
{{- end -}}
{{- $file := toYaml (dict "gpus" .Values.gpus) -}}
{{- if gt (len $file) (mul 200 1024) -}}
{{- fail "gpus has over 200 KiB, which is too much for a pod's annotation; let one rule match many GPUs, by a glob" -}}
{{- end -}}
{{- $file -}}
{{- end -}}

{{/* Takes a rule, and gives the reason why nri-gpu would refuse it, if there is one. */}}
{{- define "nri-gpu.faultInRule" -}}
{{- $offer := .offer | default "" -}}
{{- if not (omit . "match") -}}
it sets nothing; give it one of shares, resource, offer, mig, powerLimitWatts. If the next rule has them, remove the dash between the two
{{- else if and (eq $offer "claim") .resource -}}
resource is the name for a pod's limits, and offer: claim keeps the GPU from those; remove one of the two
{{- else if and (eq $offer "none") (or .resource .shares) -}}
offer: none keeps the GPU from pods, so shares and resource would have no effect; remove them, or the offer
{{- else if regexMatch `(?i)kubernetes\.io/|^requests\..*/` (.resource | default "") -}}
resource must be in a domain that Kubernetes does not keep for itself, such as nvidia.com or your own
{{- end -}}
{{- end -}}

{{/* Takes (list ROOT RULE), and names a setting that nothing would serve. NVIDIA's plugin knows no rules, and would give out the same GPUs. */}}
{{- define "nri-gpu.unservedInRule" -}}
{{- $root := first . -}}
{{- $rule := last . -}}
{{- $offer := $rule.offer | default "" -}}
{{- $servesLimits := and (include "nri-gpu.builtin" $root) (not (include "nri-gpu.nvidia" $root)) -}}
{{- $servesClaims := $root.Values.dra.enabled -}}
{{- $useBuiltin := "set devicePlugin.provider: builtin (docs/device-plugin.md says how to switch a running cluster)" -}}
{{- if not $root.Values.devicePlugin.enabled -}}
{{- $useBuiltin = "stop any other device plugin, and set devicePlugin.enabled: true and devicePlugin.provider: builtin" -}}
{{- else if eq $root.Values.devicePlugin.provider "both" -}}
{{- $useBuiltin = "finish the switch with devicePlugin.provider: builtin" -}}
{{- end -}}
{{- if and (eq $offer "claim") (not $servesClaims) -}}
offer: claim needs the built-in DRA driver; set dra.enabled: true
{{- else if $servesLimits -}}
{{- else if or $rule.resource (eq $offer "limit") -}}
{{ empty $rule.resource | ternary "offer: limit" "resource" }} needs the built-in device plugin alone; {{ $useBuiltin }}
{{- else if $servesClaims -}}
{{- else if eq $offer "none" -}}
offer: none needs the built-in device plugin alone; name the GPU in excludeGPUs instead, or {{ $useBuiltin }}
{{- else if or $rule.shares (hasKey $rule "mig") -}}
{{ empty $rule.shares | ternary "mig" "shares" }} needs the built-in device plugin alone, or dra.enabled; {{ $useBuiltin }}
{{- end -}}
{{- end -}}

{{/* Takes devicePlugin.config, and gives the rules that share as its named configs would, if any of them shares. */}}
{{- define "nri-gpu.rulesOfNamedConfigs" -}}
{{- $configs := dict -}}
{{- range $key, $value := omit . "version" "flags" "sharing" "imex" "resources" -}}
{{- $isList := and (has $key (list "map" "data")) (kindIs "map" $value) -}}
{{- range $name, $config := ternary $value (dict $key $value) $isList -}}
{{- $text := kindIs "string" $config | ternary $config (toYaml $config) -}}
{{- if or $isList (regexMatch `(version|sharing|flags)"?:` $text) -}}
{{- $_ := set $configs $name (fromYaml $text) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- $settings := dict -}}
{{- range $name, $config := $configs -}}
{{- $slicing := include "nri-gpu.valueAt" (list $config "sharing.timeSlicing") | fromJson | default dict -}}
{{- range kindIs "slice" $slicing.resources | ternary $slicing.resources list -}}
{{- if and (kindIs "map" .) (has .name (list "gpu" "nvidia.com/gpu")) -}}
{{- $resource := empty $slicing.renameByDefault | ternary "nvidia.com/gpu" "nvidia.com/gpu.shared" -}}
{{- $_ := set $settings $name (printf "shares: %d\n    resource: %s" (min 1024 (int .replicas)) $resource) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if $settings -}}
{{- $fallback := and (eq (len $configs) 1) (not (hasKey . "data")) | ternary (first (keys $configs)) "default" -}}
{{- $default := kindIs "string" .default | ternary .default "" | default $fallback -}}
{{- range $name, $_ := omit $configs $default }}
  - match: {node: [{{ printf "NODES-OF-%s" $name | quote }}]} # list those of: kubectl get nodes -l nvidia.com/device-plugin.config={{ quote $name }}
    {{ get $settings $name | default "shares: 1\n    resource: nvidia.com/gpu" }}
{{- end -}}
{{- with get $settings $default }}
  - {{ . }}
{{- end -}}
{{- end -}}
{{- end -}}
