{{- if and .Values.ownNodePolicy (not .Values.observeOnly) -}}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version -}}
{{- fail "ownNodePolicy needs Kubernetes 1.30. Set observeOnly=true, or ownNodePolicy=false to let every agent write every Node's status." -}}
{{- end -}}
# RBAC grants nodes/status for all Nodes or none. This narrows it to one condition of the Node that the token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "nodenet.identity" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status] }
      - { apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [events] }
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodenet.name" . }}'
  variables:
    - name: ownNode
      expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - name: isEvent
      expression: request.resource.resource == 'events'
    # As plain maps, so that the rules also cover the fields that a later Kubernetes adds.
    - { name: after, expression: dyn(object) }
    - { name: before, expression: dyn(oldObject) }
  validations:
    - message: nodenet may write only about the Node that it runs on
      reason: Forbidden
      expression: |-
        variables.ownNode != '' && (variables.isEvent
          ? variables.after.involvedObject.kind == 'Node' && variables.after.involvedObject.name == variables.ownNode
          : request.name == variables.ownNode)
    - message: nodenet may change no condition but NodenetProblem
      reason: Forbidden
      expression: |-
        variables.isEvent ||
        variables.after.status.?conditions.orValue([]).filter(c, c.type != 'NodenetProblem') ==
        variables.before.status.?conditions.orValue([]).filter(c, c.type != 'NodenetProblem')
    - message: nodenet may change nothing of a Node but its condition
      reason: Forbidden
      expression: |-
        variables.isEvent || ['metadata', 'status'].all(part,
          [variables.after[part], variables.before[part]].all(fields, fields.all(field,
            field in ['conditions', 'managedFields'] ||
            variables.after[part][?field] == variables.before[part][?field])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "nodenet.identity" . | nindent 2 }}
spec:
  policyName: {{ include "nodenet.name" . }}
  validationActions: [Deny]
{{- end }}
