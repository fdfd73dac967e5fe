{{- if ((.Values.metrics).serviceMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fairway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairway.labels" . | fromYaml | merge (dict) (.Values.metrics.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "fairway.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      {{- if .Values.metrics.requireToken }}
      authorization:
        credentials: {name: {{ quote .Values.existingSecret }}, key: FAIRWAY_METRICS_TOKEN}
      {{- end }}
{{- end }}
