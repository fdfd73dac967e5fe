{{- $migrate := list . "migrate" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fairway.metadata" $migrate | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template: {{- include "fairway.pod" $migrate | nindent 4 }}
          # With an empty setting, each pod would quietly make a database, a broker or a key of its own.
          command:
            - sh
            - -c
            - |
              : "${DATABASE_URL:?is empty}" "${REDIS_URL:?is empty}" "${FAIRWAY_SECRET_KEY:?is empty}"
              exec django-admin migrate --no-input
