{{- if .Values.devicePlugin.enabled -}}
{{- $plugin := .Values.devicePlugin -}}
{{- $component := list . "device-plugin" -}}
{{- $name := printf "%s-device-plugin" (include "nri-gpu.name" .) -}}
{{- $config := merge (deepCopy ($plugin.config | default dict)) (dict "version" "v1") -}}
{{- $usesCDI := regexMatch "cdi-(cri|annotations)" (toJson (list $config $plugin.env)) -}}
{{- if not (or $plugin.image.tag $plugin.image.digest) }}{{ fail "devicePlugin.image needs a tag or a digest" }}{{ end -}}
{{- if ($config.sharing | default dict).mps -}}
{{- fail "devicePlugin.config.sharing.mps needs NVIDIA's MPS control daemon, which this chart does not run: set devicePlugin.enabled=false and use the GPU Operator (docs/nvidia.md)" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nri-gpu.labels" $component | nindent 4 }}
data:
  config.yaml: | {{- toYaml $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nri-gpu.labels" $component | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nri-gpu.selector" $component | nindent 6 }}
  # On a node with no card the pod waits for ever, and must not hold up the others. Running GPU pods do not need it.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 100%}}
  template:
    metadata:
      labels: {{- merge (include "nri-gpu.labels" $component | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml $config | sha256sum }}
        kubectl.kubernetes.io/default-container: device-plugin
        devices.nri-gpu.io/container.device-plugin: all
    spec:
      {{- include "nri-gpu.placement" . | nindent 6 }}
      initContainers:
        - name: wait
          args: [wait, --host-root=/host]
          {{- include "nri-gpu.image" (list . .Values.image) | nindent 10 }}
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: presence, mountPath: /host/run/nri-gpu, readOnly: true}
      containers:
        - name: device-plugin
          {{- include "nri-gpu.image" (list . $plugin.image) | nindent 10 }}
          env:
            - {name: CONFIG_FILE, value: /config/config.yaml}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            - {name: NVIDIA_IMEX_CHANNELS, value: all}
            {{- if $usesCDI }}
            - {name: NVIDIA_DRIVER_ROOT, value: {{ clean .Values.stateDir }}/driver}
            - {name: NVIDIA_DEV_ROOT, value: /}
            - {name: NVIDIA_CDI_HOOK_PATH, value: {{ clean .Values.stateDir }}/bin/nri-gpu-hook}
            {{- end }}
            {{- with $plugin.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources: {{- toYaml ($plugin.resources | default dict) | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            {{- if $usesCDI }}
            - {name: driver, mountPath: /driver-root, readOnly: true}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: presence, hostPath: {path: /run/nri-gpu}}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        {{- if $usesCDI }}
        - {name: driver, hostPath: {path: {{ clean .Values.stateDir }}/driver}}
        - {name: cdi, hostPath: {path: /run/cdi}}
        {{- end }}
{{- end }}
