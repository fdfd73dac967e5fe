{{/* Short enough for every suffix that the templates add. */}}
{{- define "fairway.name" -}}
{{- ternary .Release.Name (printf "%s-fairway" .Release.Name) (contains "fairway" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "fairway.selector" -}}
app.kubernetes.io/name: fairway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fairway.labels" -}}
{{ include "fairway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
