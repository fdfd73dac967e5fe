{{- $web := list . "web" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairway.metadata" $web | nindent 2 }}
spec:
  replicas: {{ .Values.web.replicas }}
  strategy: {{- include "fairway.rollingUpdate" .Values.web.replicas | nindent 4 }}
  selector:
    matchLabels: {{- include "fairway.pods" $web | nindent 6 }}
  template: {{- include "fairway.pod" $web | nindent 4 }}
          command:
            - gunicorn
            - portal.wsgi
            - --bind={{ .Values.web.address }}:{{ .Values.web.port }}
            - --workers={{ .Values.web.processes }}
            - --threads={{ .Values.web.threads }}
            - --no-control-socket
          ports:
            - {name: http, containerPort: {{ .Values.web.port }}}
          lifecycle:
            preStop: {sleep: {seconds: 5}}  # proxies go on sending requests for a moment
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 8
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 8
            failureThreshold: 6
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fairway.metadata" $web | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # or a database outage would block drains
  selector:
    matchLabels: {{- include "fairway.pods" $web | nindent 6 }}
