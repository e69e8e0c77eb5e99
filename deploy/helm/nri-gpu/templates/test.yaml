{{- if include "nri-gpu.enabled" . -}}
{{- $plugin := .Values.devicePlugin -}}
{{- $trusted := has .Release.Namespace (include "nri-gpu.trusted" . | splitList ",") -}}
{{- $slicing := ($plugin.config.sharing | default dict).timeSlicing | default dict -}}
{{- $shared := and $slicing.renameByDefault (regexMatch `"name":"(nvidia.com/)?gpu"` (toJson $slicing)) -}}
{{- $byClaim := and .Values.dra.enabled (not (include "nri-gpu.builtin" .)) -}}
{{- if $byClaim -}}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ include "nri-gpu.name" . }}-test
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nri-gpu.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  spec:
    devices:
      requests:
        - {name: gpu, exactly: {deviceClassName: gpu.nri-gpu.io}}
---
{{ end -}}
{{- if or $byClaim $plugin.enabled $trusted -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "nri-gpu.name" . }}-test
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nri-gpu.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- if not (or $byClaim $plugin.enabled) }}
    devices.nri-gpu.io: all
    {{- end }}
spec:
  {{- /* With the priority class it would push a workload off its GPU. */}}
  {{- omit (include "nri-gpu.placement" . | fromYaml) "priorityClassName" | toYaml | nindent 2 }}
  restartPolicy: Never
  {{- if $byClaim }}
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: {{ include "nri-gpu.name" . }}-test}
  {{- end }}
  containers:
    - name: nvidia-smi
      command: [nvidia-smi, -L]
      {{- include "nri-gpu.image" (list . .Values.image) | nindent 6 }}
      {{- if $byClaim }}
      resources:
        claims: [{name: gpu}]
      {{- else if $plugin.enabled }}
      resources:
        limits: {nvidia.com/gpu{{ if $shared }}.shared{{ end }}: 1}
      {{- end }}
      securityContext:
        runAsUser: 65532
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- end }}
