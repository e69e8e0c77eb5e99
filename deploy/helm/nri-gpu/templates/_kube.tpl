{{/* The name of the container's ServiceAccount. */}}
{{- define "nri-gpu.kube.name" -}}
{{ include "nri-gpu.name" . }}-kube
{{- end -}}

{{/* The name of its objects that have no namespace, so that two releases do not share them. */}}
{{- define "nri-gpu.kube.clusterName" -}}
{{ include "nri-gpu.kube.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* Its name to the API server. */}}
{{- define "nri-gpu.kube.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "nri-gpu.kube.name" . }}
{{- end -}}

{{/*
Is "true" in the upgrade that turns off the last of labels and events. The container stays for that release, to remove what it has set:
the old pod loses its rights before it ends. Where nothing can be looked up, as under Argo CD, `kubectl nri-gpu cleanup --only-labels` does that.
*/}}
{{- define "nri-gpu.kube.tidies" -}}
{{- if and .Release.IsUpgrade (not .Values.nodeLabels.enabled) (not .Values.events.enabled) -}}
{{- $running := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "nri-gpu.name" .) -}}
{{- if regexMatch `"--(node-labels|events)"` (toJson $running.spec) }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/* Is "true" if the container writes to its Node. */}}
{{- define "nri-gpu.kube.writesNode" -}}
{{- if or .Values.nodeLabels.enabled .Values.events.enabled (include "nri-gpu.kube.tidies" .) }}true{{ end -}}
{{- end -}}

{{/* Is "true" if the pod has the container. */}}
{{- define "nri-gpu.kube.runs" -}}
{{- if or (include "nri-gpu.kube.writesNode" .) .Values.dra.enabled }}true{{ end -}}
{{- end -}}

{{- define "nri-gpu.kube.container" -}}
- name: nri-gpu-kube
  {{- include "nri-gpu.image" (list . .Values.image) | nindent 2 }}
  command: [/usr/local/bin/nri-gpu-kube]
  args:
    - --node-name=$(NODE_NAME)
    - --log-level={{ .Values.logLevel }}
    - --log-format={{ .Values.logFormat }}
    {{- if .Values.nodeLabels.enabled }}
    - --node-labels
    {{- end }}
    {{- if .Values.events.enabled }}
    - --events
    {{- end }}
    {{- if include "nri-gpu.kube.tidies" . }}
    - --tidy-node
    {{- end }}
    {{- if .Values.dra.enabled }}
    - --listen=:9835
    {{- include "nri-gpu.dra.args" . | nindent 4 }}
    {{- end }}
  env:
    - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    readOnlyRootFilesystem: true
    seccompProfile: {type: RuntimeDefault}
    {{- if .Values.dra.enabled }}
    {{- include "nri-gpu.dra.securityContext" . | nindent 4 }}
    {{- else }}
    runAsNonRoot: true
    # No common image has this user, so with hostPID it can touch no other process.
    runAsUser: 59834
    runAsGroup: 59834
    {{- end }}
  resources: {{- toYaml (.Values.resources | default dict) | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  {{- if .Values.dra.enabled }}
  readinessProbe:
    httpGet: {path: /readyz, port: 9835}
    periodSeconds: 5
  {{- end }}
  volumeMounts:
    - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    # Not all of /run, whose sockets can be used through a mount that is read-only.
    - {name: published, mountPath: /run/nri-gpu, readOnly: true}
    {{- if .Values.dra.enabled }}
    {{- include "nri-gpu.dra.mounts" . | nindent 4 }}
    {{- end }}
{{- end -}}

{{- define "nri-gpu.kube.volumes" -}}
- {name: published, hostPath: {path: /run/nri-gpu}}
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- if .Values.dra.enabled }}
{{ include "nri-gpu.dra.volumes" . }}
{{- end }}
{{- end -}}
