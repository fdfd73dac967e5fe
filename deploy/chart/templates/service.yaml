apiVersion: v1
kind: Service
metadata:
  name: {{ include "fairway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairway.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "fairway.pods" (list . "web") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
