{{- if include "nri-gpu.enabled" . -}}
{{- $component := list . "plugin" -}}
{{- with .Values.prometheus.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nri-gpu.name" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- merge (include "nri-gpu.labels" $component | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "nri-gpu.selector" $component | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- if $.Values.gpuMetrics.enabled }}
      # Prometheus renames a holder's labels to exported_*. Dashboards for dcgm-exporter ask for either name, so both get the holder.
      metricRelabelings:
        {{- range list "namespace" "pod" "container" }}
        - {action: replace, sourceLabels: [exported_{{ . }}], regex: (.+), targetLabel: {{ . }}}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- with .Values.prometheus.rules }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "nri-gpu.name" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- merge (include "nri-gpu.labels" $component | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
spec: {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.prometheus.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nri-gpu.name" $ }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels: {{- merge (include "nri-gpu.labels" (list $ "dashboard") | fromYaml) (.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  nri-gpu.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
