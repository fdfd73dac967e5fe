{{/* Those that take a list take the root and a component: web, worker, beat or migrate. */}}

{{- define "fairway.metadata" -}}
{{- $ := first . -}}
name: {{ include "fairway.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "fairway.labels" $ | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fairway.pods" -}}
{{ include "fairway.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the replicas. One of several makes way, or on full nodes the new pod would wait for ever. A lone one stays. */}}
{{- define "fairway.rollingUpdate" -}}
rollingUpdate: {maxUnavailable: {{ ternary 1 0 (gt (int .) 1) }}, maxSurge: 1}
{{- end }}

{{/* A pod template. It ends inside its one container, to which the caller adds a command and probes. */}}
{{- define "fairway.pod" -}}
{{- $ := first . -}}
{{- $component := last . -}}
{{- $isWorker := eq $component "worker" -}}
{{- $kubeconfigs := ternary $.Values.worker.kubeconfigs dict $isWorker -}}
metadata:
  labels: {{- include "fairway.pods" . | nindent 4 }}
  {{- with $.Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if $isWorker }}
  serviceAccountName: {{ include "fairway.name" $ }}-worker
  {{- end }}
  automountServiceAccountToken: {{ and $isWorker $.Values.rbac.create }}
  enableServiceLinks: false
  restartPolicy: {{ ternary "Never" "Always" (eq $component "migrate") }}
  terminationGracePeriodSeconds: 45
  securityContext: {{- toYaml $.Values.podSecurityContext | nindent 4 }}
  {{- with $.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick $.Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- if has $component (list "web" "worker") }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "fairway.pods" . | nindent 10 }}
  {{- end }}
  volumes:
    - name: tmp
      emptyDir: {sizeLimit: 256Mi}
    {{- range $name, $secret := $kubeconfigs }}
    - name: cluster-{{ $name }}
      secret: {secretName: {{ quote $secret }}, defaultMode: 288}  # 0440
    {{- end }}
    {{- range $.Values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
  containers:
    - name: {{ $component }}
      image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $.Values.image.pullPolicy }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources: {{- toYaml (get $.Values $component).resources | nindent 8 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- range $name, $_ := $kubeconfigs }}
        - {name: cluster-{{ $name }}, mountPath: /etc/fairway/clusters/{{ $name }}, readOnly: true}
        {{- end }}
        {{- range $.Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
      env: {{- include "fairway.env" $ | nindent 8 }}
        {{- /* The migration gets it too, so that a missing key stops the release before any pod is replaced. */}}
        {{- if and ($.Values.metrics).requireToken (has $component (list "web" "migrate")) }}
        - name: FAIRWAY_METRICS_TOKEN
          valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: FAIRWAY_METRICS_TOKEN}}
        {{- end }}
        {{- if has $component (list "web" "migrate") }}
        {{- include "fairway.signInEnv" $ | nindent 8 }}
        {{- end }}
{{- end }}

{{- define "fairway.env" -}}
{{- $name := include "fairway.name" . -}}
{{- $service := include "fairway.serviceHost" . -}}
{{- $hosts := list (include "fairway.host" .) $name (trimSuffix ".svc" $service) $service (print $service ".cluster.local") -}}
{{- /* The kubelet, Prometheus and some load balancers call a pod by its address. */ -}}
{{- $hosts = concat $hosts (list "$(POD_IP)" "[$(POD_IP)]" "localhost" "127.0.0.1") .Values.extraHosts -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- range list "DATABASE_URL" "REDIS_URL" "FAIRWAY_SECRET_KEY" }}
- name: {{ . }}
  valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: {{ . }}}}
{{- end }}
- {name: DJANGO_SETTINGS_MODULE, value: portal.settings}
- {name: FAIRWAY_DATA_DIR, value: /tmp/fairway}
- {name: FAIRWAY_PULSE_FILE, value: /tmp/pulse}
- {name: FAIRWAY_PUBLIC_URL, value: {{ include "fairway.url" . | quote }}}
- {name: FAIRWAY_PROXY_HEADER, value: {{ quote .Values.proxyHeader }}}
- {name: FAIRWAY_ALLOWED_HOSTS, value: {{ uniq $hosts | join "," | quote }}}
- {name: FAIRWAY_LOG_LEVEL, value: {{ .Values.logLevel }}}
{{- with .Values.historyDays }}
- {name: FAIRWAY_HISTORY_DAYS, value: {{ quote . }}}
{{- end }}
{{- if (.Values.mail).host }}
- {name: FAIRWAY_SMTP_HOST, value: {{ quote .Values.mail.host }}}
- {name: FAIRWAY_SMTP_PORT, value: {{ .Values.mail.port | default "" | quote }}}
- {name: FAIRWAY_SMTP_SECURITY, value: {{ .Values.mail.security | default "" | quote }}}
- {name: FAIRWAY_MAIL_FROM, value: {{ required "mail.host needs mail.from" .Values.mail.from | quote }}}
{{- with .Values.mail.user }}
- {name: FAIRWAY_SMTP_USER, value: {{ quote . }}}
- name: FAIRWAY_SMTP_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ quote $.Values.existingSecret }}, key: FAIRWAY_SMTP_PASSWORD}}
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* For Celery's processes: see portal/pulse.py. */}}
{{- define "fairway.pulseProbes" -}}
startupProbe:
  exec: {command: [python, -m, portal.pulse, "60"]}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 36
readinessProbe:
  exec: {command: [python, -m, portal.pulse, "60"]}
  periodSeconds: 20
  timeoutSeconds: 5
livenessProbe:
  exec: {command: [python, -m, portal.pulse, "120"]}
  periodSeconds: 20
  timeoutSeconds: 5
{{- end }}
