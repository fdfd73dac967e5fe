{{- $beat := list . "beat" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairway.metadata" $beat | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "fairway.pods" $beat | nindent 6 }}
  template: {{- include "fairway.pod" $beat | nindent 4 }}
          command: [celery, --app=portal.celery, beat]
          {{- include "fairway.pulseProbes" . | nindent 10 }}
