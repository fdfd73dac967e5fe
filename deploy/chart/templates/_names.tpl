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

{{- define "fairway.serviceHost" -}}
{{ include "fairway.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "fairway.url" -}}
{{ .Values.publicUrl | trimSuffix "/" | default (printf "http://%s:%v" (include "fairway.serviceHost" .) .Values.service.port) }}
{{- end }}

{{- define "fairway.host" -}}
{{ regexReplaceAll ":[0-9]+$" (urlParse (include "fairway.url" .)).host "" | lower }}
{{- end }}
