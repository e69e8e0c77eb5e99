{{- if include "nri-gpu.enabled" . -}}
{{- $component := list . "plugin" -}}
{{- $annotations := dict "kubectl.kubernetes.io/default-container" "nri-gpu" -}}
{{- if include "nri-gpu.hasConfig" . -}}
{{- $_ := set $annotations "nri-gpu.io/device-plugin-config" (include "nri-gpu.ownConfig" .) -}}
{{- end -}}
{{- if .Values.gpus -}}
{{- $_ := set $annotations "nri-gpu.io/gpu-rules" (include "nri-gpu.rules" .) -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nri-gpu.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nri-gpu.labels" $component | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nri-gpu.selector" $component | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels: {{- merge (include "nri-gpu.labels" $component | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "nri-gpu.placement" . | nindent 6 }}
      {{- if .Values.gpuMetrics.enabled }}
      # A newer driver lists only the processes that the caller can see.
      hostPID: true
      {{- end }}
      {{- if include "nri-gpu.kube.runs" . }}
      serviceAccountName: {{ include "nri-gpu.kube.name" . }}
      # If the API server filled in this older spelling, it would stay when the account goes, and no pod could be made.
      serviceAccount: {{ include "nri-gpu.kube.name" . }}
      {{- end }}
      initContainers:
        # It neither waits nor fails: only a running plugin turns a silent failure into a refusal.
        - name: init
          args: [init, --best-effort, --wait=0s, --nvml-timeout=5s]
          {{- include "nri-gpu.container" . | nindent 10 }}
      containers:
        - name: nri-gpu
          args: [run]
          {{- include "nri-gpu.container" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 9834}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 5
        {{- if include "nri-gpu.kube.runs" . }}
        {{- include "nri-gpu.kube.container" . | nindent 8 }}
        {{- end }}
      # None has a type: Talos's kubelet cannot see most of the host, and containerd makes a missing folder.
      volumes:
        - {name: host, hostPath: {path: /}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: run, hostPath: {path: /run}}
        - {name: state, hostPath: {path: {{ clean .Values.stateDir }}}}
        {{- if include "nri-gpu.builtin" . }}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        {{- end }}
        {{- if include "nri-gpu.hasConfig" . }}
        # A pod carries its own config, so that a stalled rollout or a rollback cannot change an old pod's.
        - name: config
          downwardAPI:
            items:
              - {path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['nri-gpu.io/device-plugin-config']"}}
        {{- end }}
        {{- if .Values.gpus }}
        - name: rules
          downwardAPI:
            items:
              - {path: gpus.yaml, fieldRef: {fieldPath: "metadata.annotations['nri-gpu.io/gpu-rules']"}}
        {{- end }}
        {{- if include "nri-gpu.kube.runs" . }}
        {{- include "nri-gpu.kube.volumes" . | nindent 8 }}
        {{- end }}
{{- end }}
