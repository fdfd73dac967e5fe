{{- $worker := list . "worker" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fairway.metadata" $worker | nindent 2 }}
  {{- with .Values.worker.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairway.metadata" $worker | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  strategy: {{- include "fairway.rollingUpdate" .Values.worker.replicas | nindent 4 }}
  selector:
    matchLabels: {{- include "fairway.pods" $worker | nindent 6 }}
  template: {{- include "fairway.pod" $worker | nindent 4 }}
          # Threads share one watch of each cluster, where forked processes would each keep their own.
          command:
            - celery
            - --app=portal.celery
            - worker
            - --pool=threads
            - --concurrency={{ .Values.worker.threads }}
            - --without-mingle
            - --without-gossip
          {{- include "fairway.pulseProbes" . | nindent 10 }}
