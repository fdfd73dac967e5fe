{{/* The environment of docs/reference/settings.md. An upgrade with --reuse-values may have no `oidc`. */}}
{{- define "fairway.signInEnv" -}}
{{- /* An Ingress is a proxy even without TLS. */ -}}
{{- $proxies := ternary "1" "" .Values.ingress.enabled -}}
{{- if not (kindIs "invalid" .Values.proxyCount) }}{{ $proxies = toString .Values.proxyCount }}{{ end -}}
- {name: FAIRWAY_PROXY_COUNT, value: {{ quote $proxies }}}
{{- if (.Values.oidc).issuer }}
{{- $oidc := .Values.oidc }}
- {name: FAIRWAY_OIDC_ISSUER, value: {{ quote $oidc.issuer }}}
- {name: FAIRWAY_OIDC_CLIENT_ID, value: {{ required "oidc.issuer needs oidc.clientId" $oidc.clientId | quote }}}
{{- if not $oidc.publicClient }}
- name: FAIRWAY_OIDC_CLIENT_SECRET
  valueFrom: {secretKeyRef: {name: {{ quote .Values.existingSecret }}, key: FAIRWAY_OIDC_CLIENT_SECRET}}
{{- end }}
- {name: FAIRWAY_OIDC_CLIENT_AUTH, value: {{ $oidc.clientAuth | default "" | quote }}}
- {name: FAIRWAY_OIDC_NAME, value: {{ $oidc.name | default "" | quote }}}
- {name: FAIRWAY_OIDC_SCOPES, value: {{ join " " $oidc.scopes | quote }}}
- {name: FAIRWAY_OIDC_USERNAME_CLAIM, value: {{ $oidc.usernameClaim | default "" | quote }}}
- {name: FAIRWAY_OIDC_GROUPS_CLAIM, value: {{ $oidc.groupsClaim | default "" | quote }}}
- {name: FAIRWAY_OIDC_SESSION_HOURS, value: {{ $oidc.sessionHours | default "" | quote }}}
- {name: FAIRWAY_OIDC_TRUST_DAYS, value: {{ $oidc.trustDays | default "" | quote }}}
{{- /* The last newline says that commas belong to the names. */}}
- {name: FAIRWAY_OIDC_ADMIN_GROUPS, value: {{ print (join "\n" $oidc.adminGroups) "\n" | quote }}}
- {name: FAIRWAY_OIDC_ALLOWED_GROUPS, value: {{ print (join "\n" $oidc.allowedGroups) "\n" | quote }}}
{{- end }}
{{- end }}
