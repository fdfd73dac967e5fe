{{- if .Values.ingress.enabled }}
{{- if not .Values.publicUrl }}
{{- fail "ingress.enabled needs publicUrl, such as https://fairway.example.com" }}
{{- end }}
{{- if and .Values.ingress.tlsSecret (not (hasPrefix "https://" .Values.publicUrl)) }}
{{- fail "ingress.tlsSecret needs a publicUrl that begins with https://" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "fairway.metadata" (list . "web") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ include "fairway.host" $ | quote }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ include "fairway.host" . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "fairway.name" . }}
                port: {name: http}
{{- end }}
