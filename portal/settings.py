"""Django's settings, for both the embedded and the production portal. All come from the environment."""

import logging
import os
from typing import Any
from urllib.parse import urlsplit

import django_stubs_ext

from portal.config import environment as env
from portal.config import services
from portal.config.datadir import ASSETS, DATABASE_FILE, data_dir, secret_key
from portal.config.services import read_mail_server

django_stubs_ext.monkeypatch()
# Otherwise NumPy starts a thread for each core, which nothing here uses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Polars would start a thread for each core of the node, in every process. Its threads do not survive a fork, so no
# process may run a query and then fork.
os.environ.setdefault("POLARS_MAX_THREADS", str(min(4, os.cpu_count() or 1)))

DATA_DIR = data_dir()
SECRET_KEY = os.environ.get("FAIRWAY_SECRET_KEY") or secret_key(DATA_DIR)
DEBUG = False

FAIRWAY_PUBLIC_URL = env.get_url("FAIRWAY_PUBLIC_URL")
FAIRWAY_MAX_WAITING_JOBS = env.get_int("FAIRWAY_MAX_WAITING_JOBS", 100_000, minimum=0, maximum=10**12)
FAIRWAY_REQUESTS_A_MINUTE = env.get_int("FAIRWAY_REQUESTS_A_MINUTE", 6000, minimum=0, maximum=10**12)
FAIRWAY_CURRENCY = env.get_str("FAIRWAY_CURRENCY", "USD")
FAIRWAY_CYCLE_SECONDS = env.get_seconds("FAIRWAY_CYCLE_SECONDS", 1.0)
FAIRWAY_CYCLE_LEASE_SECONDS = env.get_int("FAIRWAY_CYCLE_LEASE_SECONDS", 30, minimum=1)
FAIRWAY_HISTORY_DAYS = env.get_int("FAIRWAY_HISTORY_DAYS", 0, minimum=0)  # 0: for ever
FAIRWAY_METRICS_TOKEN = env.get_str("FAIRWAY_METRICS_TOKEN")
FAIRWAY_MAIL_SERVER = read_mail_server(os.environ)

_public = urlsplit(FAIRWAY_PUBLIC_URL)
_usual_hosts = ["127.0.0.1", "localhost", "[::1]", *filter(None, [_public.hostname])]
ALLOWED_HOSTS = env.get_str("FAIRWAY_ALLOWED_HOSTS").replace(",", " ").split() or _usual_hosts
if _public.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = env.get_int("FAIRWAY_HSTS_SECONDS", 365 * 24 * 3600, minimum=0, maximum=10**12)
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = _public.netloc
    if _header := env.get_str("FAIRWAY_PROXY_HEADER"):
        SECURE_PROXY_SSL_HEADER = (f"HTTP_{_header.upper().replace('-', '_')}", "https")
        SECURE_REDIRECT_EXEMPT = ["^(healthz|readyz|metrics)$"]  # probes and scrapers bypass the proxy
    else:
        # What the proxy has decrypted looks like plain HTTP, so any redirect would loop. It is left to the proxy.
        SECURE_REDIRECT_EXEMPT = [""]

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
    "template_partials",
    "tenants",
    "scheduling",
    "portal",
    "portal.notifications",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "tenants.views.time_zone.TimeZoneMiddleware",
    "portal.notifications.times.RememberZoneMiddleware",
    "portal.web.middleware.PageMiddleware",
    "portal.forms.middleware.FormMiddleware",
    "tenants.views.confirmation.ConfirmationMiddleware",
]
ROOT_URLCONF = "portal.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["tenants.templatetags.form_tokens"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.web.context.page_frame",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

DATABASES: dict[str, dict[str, Any]]
if env.get_str("DATABASE_URL"):
    DATABASES = {"default": services.parse_database_url(env.get_str("DATABASE_URL"))}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / DATABASE_FILE}}
DATABASES["default"] |= {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A deferred transaction that reads and then writes fails at once under contention, whatever the timeout.
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        # Under NORMAL a power cut could undo a commit: a job that was accepted, or an attempt that has pods.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
    }
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = services.parse_redis_url(env.get_str("REDIS_URL"))
CACHES: dict[str, dict[str, Any]]
if REDIS_URL:
    CACHES = {"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": REDIS_URL}}
else:
    # With the default of 300 entries, the counts of busy tokens would push out those of password guesses.
    _local = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 50_000}}
    CACHES = {"default": _local}
CELERY_BROKER_URL = REDIS_URL or "memory://localhost"
CELERY_BROKER_TRANSPORT_OPTIONS = (
    {"socket_timeout": services.TIMEOUT_S, "socket_connect_timeout": services.TIMEOUT_S, "socket_keepalive": True}
    if REDIS_URL
    else {"polling_interval": 0.05}
)
CELERY_DB_REUSE_MAX = 10_000  # tasks; without it each would open a connection, and CONN_MAX_AGE be ignored
CELERY_IMPORTS = ["portal.forms.tasks"]  # Celery finds the apps' own task modules by itself
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_PREFETCH_MULTIPLIER = 1  # a busy worker leaves cycles to the others
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"  # the default keeps a file of its last runs
CELERY_BEAT_SCHEDULE = {
    "tick": {"task": "scheduling.tasks.tick", "schedule": FAIRWAY_CYCLE_SECONDS, "options": {"expires": 30}},
    "notify": {"task": "portal.notifications.tasks.notify", "schedule": 5, "options": {"expires": 5}},
    "deliver": {"task": "portal.notifications.tasks.deliver", "schedule": 2, "options": {"expires": 2}},
    "what-ifs": {"task": "scheduling.tasks.start_what_if", "schedule": 3, "options": {"expires": 3}},
    "forms": {"task": "portal.forms.tasks.prune_forms", "schedule": 60, "options": {"expires": 60}},
    "history": {"task": "scheduling.tasks.tend_history", "schedule": 30, "options": {"expires": 30}},
}

AUTH_USER_MODEL = "tenants.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
# Password attempts: see tenants/signin/limits.py. One address alone cannot exhaust a username's limit.
ACCOUNT_RATE_LIMITS = {"guesser": "5/5m/key", "address": "60/5m/key", "name": "100/h/key"}
ALLAUTH_TRUSTED_PROXY_COUNT = env.get_int("FAIRWAY_PROXY_COUNT", int(_public.scheme == "https"), minimum=0)

FAIRWAY_OIDC_ISSUER = env.get_str("FAIRWAY_OIDC_ISSUER").rstrip("/")
FAIRWAY_OIDC_NAME = env.get_str("FAIRWAY_OIDC_NAME", "single sign-on")
FAIRWAY_OIDC_USERNAME_CLAIM = env.get_str("FAIRWAY_OIDC_USERNAME_CLAIM", "preferred_username")
FAIRWAY_OIDC_GROUPS_CLAIM = env.get_str("FAIRWAY_OIDC_GROUPS_CLAIM", "groups")
FAIRWAY_OIDC_ADMIN_GROUPS = env.get_list("FAIRWAY_OIDC_ADMIN_GROUPS")
FAIRWAY_OIDC_ALLOWED_GROUPS = env.get_list("FAIRWAY_OIDC_ALLOWED_GROUPS")
FAIRWAY_OIDC_SESSION_HOURS = env.get_int("FAIRWAY_OIDC_SESSION_HOURS", 12, minimum=1)
FAIRWAY_OIDC_TRUST_DAYS = env.get_int("FAIRWAY_OIDC_TRUST_DAYS", 30, minimum=1)
SOCIALACCOUNT_PROVIDERS = services.read_providers(FAIRWAY_OIDC_ISSUER)
SOCIALACCOUNT_ADAPTER = "tenants.views.sso.Adapter"
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _public.scheme or "http"  # of the redirect URI

CSRF_TRUSTED_ORIGINS = [FAIRWAY_PUBLIC_URL.rstrip("/")] if FAIRWAY_PUBLIC_URL else []
CSRF_FAILURE_VIEW = "portal.web.errors.csrf_failure"
DATA_UPLOAD_MAX_MEMORY_SIZE = 1024 * 1024
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["tenants.api.auth.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["tenants.api.auth.HasToken"],
    "DEFAULT_THROTTLE_CLASSES": ["tenants.api.throttle.TokenThrottle"],
    "DEFAULT_PARSER_CLASSES": ["tenants.api.parsers.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "tenants.api.schema.Schema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "tenants.api.errors.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Fairway",
    "DESCRIPTION": "Quotas and gang-scheduled jobs on a shared GPU fleet.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "SERVE_AUTHENTICATION": [],
    "SERVE_INCLUDE_SCHEMA": False,
    "POSTPROCESSING_HOOKS": [],  # choices stay inline, so two fields called `state` need no invented names
}

TIME_ZONE = "UTC"
USE_I18N = False

_log_level = env.get_choice("FAIRWAY_LOG_LEVEL", "WARNING", [*logging.getLevelNamesMapping()])
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": _log_level},
    "loggers": {"django.request": {"level": "ERROR"}},
}
