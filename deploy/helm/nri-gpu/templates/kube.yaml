{{- if and (include "nri-gpu.enabled" .) (include "nri-gpu.kube.runs" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nri-gpu.kube.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nri-gpu.labels" (list . "plugin") | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
