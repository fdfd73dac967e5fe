# Fairway on one machine. docs/admin-guide/install.md says what to put in deploy/.env.
name: fairway

x-fairway: &fairway
  image: fairway:compose
  pull_policy: never
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 45s
  environment:
    DATABASE_URL: postgres://fairway:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/fairway
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis
    FAIRWAY_SECRET_KEY: ${FAIRWAY_SECRET_KEY:?set it in deploy/.env}
    FAIRWAY_PUBLIC_URL: ${FAIRWAY_PUBLIC_URL:-}
    # The health check calls 127.0.0.1.
    FAIRWAY_ALLOWED_HOSTS: ${FAIRWAY_ALLOWED_HOSTS:+${FAIRWAY_ALLOWED_HOSTS:-},127.0.0.1}
    FAIRWAY_HSTS_SECONDS: ${FAIRWAY_HSTS_SECONDS:-}
    FAIRWAY_PROXY_HEADER: ${FAIRWAY_PROXY_HEADER:-}
    FAIRWAY_PROXY_COUNT: ${FAIRWAY_PROXY_COUNT:-}
    FAIRWAY_HISTORY_DAYS: ${FAIRWAY_HISTORY_DAYS:-}
    FAIRWAY_CURRENCY: ${FAIRWAY_CURRENCY:-}
    FAIRWAY_CYCLE_SECONDS: ${FAIRWAY_CYCLE_SECONDS:-}
    FAIRWAY_CYCLE_LEASE_SECONDS: ${FAIRWAY_CYCLE_LEASE_SECONDS:-}
    FAIRWAY_MAX_WAITING_JOBS: ${FAIRWAY_MAX_WAITING_JOBS:-}
    FAIRWAY_REQUESTS_A_MINUTE: ${FAIRWAY_REQUESTS_A_MINUTE:-}
    FAIRWAY_OIDC_ISSUER: ${FAIRWAY_OIDC_ISSUER:-}
    FAIRWAY_OIDC_CLIENT_ID: ${FAIRWAY_OIDC_CLIENT_ID:-}
    FAIRWAY_OIDC_CLIENT_SECRET: ${FAIRWAY_OIDC_CLIENT_SECRET:-}
    FAIRWAY_OIDC_CLIENT_AUTH: ${FAIRWAY_OIDC_CLIENT_AUTH:-}
    FAIRWAY_OIDC_NAME: ${FAIRWAY_OIDC_NAME:-}
    FAIRWAY_OIDC_SCOPES: ${FAIRWAY_OIDC_SCOPES:-}
    FAIRWAY_OIDC_USERNAME_CLAIM: ${FAIRWAY_OIDC_USERNAME_CLAIM:-}
    FAIRWAY_OIDC_GROUPS_CLAIM: ${FAIRWAY_OIDC_GROUPS_CLAIM:-}
    FAIRWAY_OIDC_ADMIN_GROUPS: ${FAIRWAY_OIDC_ADMIN_GROUPS:-}
    FAIRWAY_OIDC_ALLOWED_GROUPS: ${FAIRWAY_OIDC_ALLOWED_GROUPS:-}
    FAIRWAY_OIDC_SESSION_HOURS: ${FAIRWAY_OIDC_SESSION_HOURS:-}
    FAIRWAY_OIDC_TRUST_DAYS: ${FAIRWAY_OIDC_TRUST_DAYS:-}
    FAIRWAY_METRICS_TOKEN: ${FAIRWAY_METRICS_TOKEN:-}
    FAIRWAY_SMTP_HOST: ${FAIRWAY_SMTP_HOST:-}
    FAIRWAY_SMTP_PORT: ${FAIRWAY_SMTP_PORT:-}
    FAIRWAY_SMTP_SECURITY: ${FAIRWAY_SMTP_SECURITY:-}
    FAIRWAY_SMTP_USER: ${FAIRWAY_SMTP_USER:-}
    FAIRWAY_SMTP_PASSWORD: ${FAIRWAY_SMTP_PASSWORD:-}
    FAIRWAY_MAIL_FROM: ${FAIRWAY_MAIL_FROM:-}
    FAIRWAY_LOG_LEVEL: ${FAIRWAY_LOG_LEVEL:-WARNING}
    FAIRWAY_PULSE_FILE: /tmp/pulse
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-pulse: &pulse
  test: [CMD, python, -m, portal.pulse, "60"]
  interval: 10s
  timeout: 5s
  start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fairway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on a socket only.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=fairway]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing in it needs to outlive a restart.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in deploy/.env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *fairway
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [django-admin, migrate, --no-input]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *fairway
    ports: ["${FAIRWAY_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      timeout: 8s
      start_period: 60s

  worker:
    <<: *fairway
    command: [celery, --app=portal.celery, worker, --pool=threads, --concurrency=8, --without-mingle, --without-gossip]
    deploy: {replicas: 2}
    volumes: ["./clusters:/etc/fairway/clusters:ro"]
    healthcheck: *pulse

  beat:
    <<: *fairway
    command: [celery, --app=portal.celery, beat]
    healthcheck: *pulse

volumes:
  postgres:
