{{- /* The rules are those of scheduling/manifests/rights.py, in its order. A test compares them. */}}
{{- if .Values.rbac.create }}
{{- $name := printf "%s:%s" .Release.Namespace (include "fairway.name" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "fairway.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [resourcequotas, services]
    verbs: [list, create, patch, delete, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, deletecollection]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, create, patch, delete, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [fairway-team]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [fairway-team]
    verbs: [create, patch, delete, escalate, bind]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, create, delete]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, create, delete]
  {{- if eq .Values.rbac.queueing "kueue" }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [kueue-controller-manager]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, workloadpriorityclasses]
    verbs: [list, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, workloads/status]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [patch]
  {{- else if eq .Values.rbac.queueing "volcano" }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-scheduler-configmap]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [volcano-scheduler]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [list, create, patch, delete]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, create]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, create, patch, delete]
  {{- end }}
  {{- if .Values.rbac.layouts }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fairway-mig-layouts]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fairway-device-plugin]
    verbs: [get, patch]
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies]
    verbs: [list]
  {{- end }}
  {{- if .Values.rbac.dra }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [create]
  {{- end }}
  {{- if .Values.rbac.numaTopology }}
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels: {{- include "fairway.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "fairway.name" . }}-worker
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
