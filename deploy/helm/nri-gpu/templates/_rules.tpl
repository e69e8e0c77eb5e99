{{/* The file of --gpu-rules. */}}
{{- define "nri-gpu.rules" -}}
{{- toYaml (dict "gpus" .Values.gpus) -}}
{{- end -}}
