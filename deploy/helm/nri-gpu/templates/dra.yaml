{{- if include "nri-gpu.enabled" . -}}
{{- include "nri-gpu.dra.check" . -}}
{{- if .Values.dra.enabled -}}
{{- $labels := include "nri-gpu.labels" (list . "dra") -}}
{{- $name := printf "dra.%s" (include "nri-gpu.kube.clusterName" .) -}}
{{- range $type := list "gpu" "mig" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $type }}.nri-gpu.io
  labels: {{- $labels | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpu.nri-gpu.io' && device.attributes['gpu.nri-gpu.io'].type == '{{ $type }}'
  {{- if and $.Values.dra.extendedResource (eq $type "gpu") }}
  extendedResourceName: nvidia.com/gpu
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # A slice names its node's UID as its owner, and so goes with the node.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nri-gpu.kube.name" . }}, namespace: {{ .Release.Namespace | quote }}}
---
# RBAC cannot hold a token to one node. The pool's name counts too: a slice of a newer generation replaces a pool's others, on any node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-nri-gpu
      expression: request.userInfo.username == '{{ include "nri-gpu.kube.user" . }}'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
  validations:
    - expression: variables.node != ''
      message: nri-gpu's token may write ResourceSlices only from a pod on a node
      reason: Forbidden
    - expression: >-
        [object, oldObject].all(slice, slice == null || (
          slice.spec.driver == 'gpu.nri-gpu.io' && slice.spec.?nodeName.orValue('') == variables.node && slice.spec.pool.name == variables.node))
      messageExpression: >-
        'nri-gpu on ' + variables.node + ' may write only the ResourceSlices of gpu.nri-gpu.io for that node'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
