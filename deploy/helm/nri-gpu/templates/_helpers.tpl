{{- define "nri-gpu.name" -}}
{{- ternary .Release.Name (printf "%s-nri-gpu" .Release.Name) (contains "nri-gpu" .Release.Name) | trunc 49 | trimSuffix "-" -}}
{{- end -}}

{{/* Both take (list ROOT COMPONENT). */}}
{{- define "nri-gpu.selector" -}}
app.kubernetes.io/name: nri-gpu
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "nri-gpu.labels" -}}
{{ include "nri-gpu.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Takes (list ROOT IMAGE). */}}
{{- define "nri-gpu.image" -}}
{{- $image := last . -}}
{{- $tag := $image.tag | default (first .).Chart.AppVersion -}}
image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{/* Many hands can create pods in default and kube-system, so installing there does not make them trusted. */}}
{{- define "nri-gpu.trusted" -}}
{{- $trusted := .Values.trustedNamespaces | default list -}}
{{- if not (has .Release.Namespace (list "default" "kube-system")) -}}
{{- $trusted = prepend $trusted .Release.Namespace -}}
{{- else if and .Values.devicePlugin.enabled (not (has .Release.Namespace $trusted)) -}}
{{- fail (printf "the device plugin must run in a trusted namespace, and %[1]q is trusted only on request: install with --namespace nri-gpu, or set trustedNamespaces={%[1]s}, which lets every pod there take any GPU" .Release.Namespace) -}}
{{- end -}}
{{- $trusted | uniq | join "," -}}
{{- end -}}

{{/* Settings are variables, so that `kubectl exec ... nri-gpu doctor` has them too. */}}
{{- define "nri-gpu.env" -}}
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
  "LIBRARY_DIRS" (join "," .Values.libraryDirs)
  "TOOL_DIRS" (join "," .Values.toolDirs)
  "MODULES" (join "," .Values.modules | default "none")
  "MODULE_PARAMETERS" (join "," .Values.moduleParameters)
  "OUTPUT" .Values.logFormat -}}
{{- range .Values.env }}{{ $_ := unset $settings (trimPrefix "NRI_GPU_" .name) }}{{ end -}}
env:
{{- range $name, $value := $settings }}
{{- if $value }}
  - name: NRI_GPU_{{ $name }}
    value: {{ $value | quote }}
{{- end }}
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
