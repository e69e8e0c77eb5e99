{{- if and (include "nri-gpu.enabled" .) (include "nri-gpu.kube.writesNode" .) -}}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version -}}
{{- fail (printf "nodeLabels.enabled and events.enabled need Kubernetes 1.30, which can hold a token to its own node, and this is %s: upgrade the cluster, or turn both off. For helm template, name the cluster's version with --kube-version" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- $name := include "nri-gpu.kube.clusterName" . -}}
{{- $labels := include "nri-gpu.labels" (list . "plugin") -}}
# RBAC cannot name a pod's own node. The policy below does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- if .Values.events.enabled }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nri-gpu.kube.name" . }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.node
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: by-nri-gpu
      expression: request.userInfo.username == {{ include "nri-gpu.kube.user" . | squote }}
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: newLabels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: newAnnotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    # Only these: other labels of nvidia.com place pods, ours among them, or tell the GPU Operator what to do.
    - name: ourLabels
      expression: >-
        '^(product[.]nri-gpu[.]io/.+|nvidia[.]com/(' +
        'cuda[.](driver|runtime)(-version)?[.](full|major|minor|rev|revision)|' +
        'gpu[.](machine|mode|clique|family|compute[.](major|minor))|' +
        'mig[.](capable|strategy)|mps[.]capable|vgpu[.]present|' +
        '(gpu|mig-.+)[.](product|count|replicas|sharing-strategy|memory|multiprocessors|slices[.](gi|ci)|engines[.](copy|decoder|encoder|jpeg|ofa))' +
        '))$'
  validations:
    - message: nri-gpu may change only the node that its pod runs on
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    - message: nri-gpu may not change a node's spec, such as its taints
      expression: variables.new.?spec == variables.old.?spec
    - message: nri-gpu may change only its own labels
      expression: >-
        [variables.newLabels, variables.oldLabels].all(labels, labels.all(key,
        variables.newLabels[?key] == variables.oldLabels[?key] || key.matches(variables.ourLabels)))
    - message: nri-gpu may change only its own annotation
      expression: >-
        [variables.newAnnotations, variables.oldAnnotations].all(annotations, annotations.all(key,
        variables.newAnnotations[?key] == variables.oldAnnotations[?key] || key == 'nri-gpu.io/taken-labels'))
    - message: nri-gpu may not change a node's owners or finalizers
      expression: >-
        variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences &&
        variables.new.metadata.?finalizers == variables.old.metadata.?finalizers
    - message: of a node's status, nri-gpu may change only the condition GPUsHealthy
      expression: >-
        [variables.new.status, variables.old.status].all(status, status.all(field,
        field == 'conditions' || variables.new.status[?field] == variables.old.status[?field])) &&
        variables.new.status.?conditions.orValue([]).filter(c, c.type != 'GPUsHealthy') ==
        variables.old.status.?conditions.orValue([]).filter(c, c.type != 'GPUsHealthy')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.node
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}.node
  validationActions: [Deny]
{{- if .Values.events.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.events
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: by-nri-gpu
      expression: request.userInfo.username == {{ include "nri-gpu.kube.user" . | squote }}
  variables:
    # Without dyn, the API server would check the types against events.k8s.io too, and warn.
    - {name: event, expression: dyn(object)}
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  validations:
    - message: an Event of nri-gpu must name nri-gpu and its pod's node as its source
      expression: >-
        variables.event.?source.?component.orValue('') == 'nri-gpu' && variables.node == [variables.event.source.?host.orValue('')] &&
        variables.event.?reportingComponent.orValue('') == '' && variables.event.?reportingInstance.orValue('') == ''
    # A policy cannot see where a pod runs.
    - message: an Event of nri-gpu must be about its own node, or about a pod
      expression: >-
        variables.event.involvedObject.kind == 'Pod' || (variables.event.involvedObject.kind == 'Node' && variables.node == [variables.event.involvedObject.name])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.events
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}.events
  validationActions: [Deny]
{{- end }}
{{- end }}
