# docs/admin-guide/install.md is the manual.

image:
  repository: fairway  # build deploy/Dockerfile and push it where your nodes can pull
  tag: ""              # empty: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []      # names

# A Secret that you make, with the keys DATABASE_URL, REDIS_URL and FAIRWAY_SECRET_KEY.
existingSecret: fairway

# Where browsers and jobs reach the portal, such as https://fairway.example.com.
# Empty: the Service, over plain HTTP and from this cluster only.
publicUrl: ""
# The header in which the proxy says "https". Requests without it are redirected to an https publicUrl.
# Empty if the proxy sets none, or passes on a client's.
proxyHeader: X-Forwarded-Proto
# How many proxies add to X-Forwarded-For. null: 1 with the Ingress or an https publicUrl, and else 0.
proxyCount: null
extraHosts: []  # names to answer to, besides publicUrl's, the Service's and the pod's
logLevel: WARNING
historyDays: 0  # how long finished jobs are kept; 0 is for ever. Usage and waits outlive them: docs/admin-guide/backups.md

oidc:  # single sign-on: docs/admin-guide/sign-in.md
  issuer: ""  # empty: passwords only
  clientId: ""
  publicClient: false  # false: existingSecret must have the key FAIRWAY_OIDC_CLIENT_SECRET
  clientAuth: basic  # or post: how that secret is sent
  name: ""  # on the button
  scopes: [profile, email]
  usernameClaim: preferred_username
  groupsClaim: groups
  adminGroups: []
  allowedGroups: []  # may have an account without a role; "*" is everyone at the provider
  sessionHours: 12
  # How long after a sign-in a person's rights, tokens and webhooks last.
  trustDays: 30

rbac:
  # false if Fairway manages only other clusters: the workers then get no rights and no token here.
  create: true
  # That of this cluster in the platform file: native, kueue or volcano.
  queueing: native
  # As that cluster has `allocation: dra`, and `numa_topology: true`.
  dra: false
  numaTopology: false
  # true lets admins change nodes' MIG and time-slice layouts (docs/admin-guide/gpus.md).
  layouts: false

web:
  replicas: 2
  processes: 2
  threads: 4
  address: 0.0.0.0  # "[::]" on an IPv6 cluster
  port: 8000
  resources:
    requests: {cpu: 250m, memory: 384Mi}
    limits: {memory: 2Gi}  # long reports need the room

worker:
  replicas: 2
  threads: 8  # a cluster that hangs holds one, so keep more than there are clusters
  # Other clusters, as NAME: SECRET. The Secret's keys become files in /etc/fairway/clusters/NAME/.
  kubeconfigs: {}
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

beat:
  resources:
    requests: {cpu: 25m, memory: 128Mi}
    limits: {memory: 256Mi}

migrate:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:  # for publicUrl's host
  enabled: false
  className: ""
  tlsSecret: ""  # empty if the certificate is the controller's or the load balancer's
  annotations: {}

mail:  # docs/admin-guide/install.md
  host: ""            # empty: no email is sent
  port: 0             # 0: the usual one for the security
  security: starttls  # or tls, or none
  from: ""            # such as Fairway <fairway@example.com>
  user: ""            # with one, existingSecret must have the key FAIRWAY_SMTP_PASSWORD

metrics:
  # true: /metrics refuses a scrape without a token, and existingSecret must have the key FAIRWAY_METRICS_TOKEN.
  # false: it answers anyone, through the Ingress too, but names no tenant.
  requireToken: false
  serviceMonitor:  # for the Prometheus Operator. It sends the token, if one is required.
    enabled: false
    labels: {}  # those by which your Prometheus selects it

# The rest applies to every pod. What it refers to must exist before the install, as the migration runs first.
extraEnv: []
extraVolumes: []  # such as the database's certificate authority
extraVolumeMounts: []
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
