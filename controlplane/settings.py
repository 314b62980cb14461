"""Django settings. docs/operations.md lists the environment variables that they read."""

import hmac
import ipaddress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django_stubs_ext
import environ
from django.core.exceptions import ImproperlyConfigured

from controlplane import environment
from controlplane.accounts.mail_settings import smtp_options
from controlplane.accounts.sso_settings import identity_providers

# Lets generic base classes such as ModelAdmin[Agent] be subscripted at run time.
django_stubs_ext.monkeypatch()

env = environ.Env()
PACKAGE_DIR = Path(__file__).resolve().parent

# Countersign

COUNTERSIGN_MASTER_KEY = environment.master_key()
COUNTERSIGN_PUBLIC_URL: str = env.str("COUNTERSIGN_PUBLIC_URL", "").rstrip("/")
COUNTERSIGN_METRICS_TOKEN: str = env.str("COUNTERSIGN_METRICS_TOKEN", "")
COUNTERSIGN_IDLE_SECONDS: float = env.float("COUNTERSIGN_IDLE_SECONDS", 15 * 60)
COUNTERSIGN_LEASE_SECONDS: float = env.float("COUNTERSIGN_LEASE_SECONDS", 10)
COUNTERSIGN_DRAIN_SECONDS: float = env.float("COUNTERSIGN_DRAIN_SECONDS", 25)
COUNTERSIGN_TOKEN_SECONDS: int = env.int("COUNTERSIGN_TOKEN_SECONDS", 15 * 60)
if COUNTERSIGN_TOKEN_SECONDS < 1:
    raise ImproperlyConfigured("COUNTERSIGN_TOKEN_SECONDS must be 1 or more.")
try:
    COUNTERSIGN_PRIVATE_NETWORKS = [
        ipaddress.ip_network(cidr.strip()) for cidr in env.list("COUNTERSIGN_PRIVATE_NETWORKS", default=[])
    ]
except ValueError as error:
    raise ImproperlyConfigured(f"COUNTERSIGN_PRIVATE_NETWORKS: {error}.") from None

# Requests

SECRET_KEY = hmac.new(COUNTERSIGN_MASTER_KEY.encode(), b"django secret key", "sha256").hexdigest()
DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if COUNTERSIGN_PUBLIC_URL:
    _public = urlsplit(COUNTERSIGN_PUBLIC_URL)
    if _public.scheme not in ("http", "https") or not _public.hostname or _public.path:
        raise ImproperlyConfigured(
            "COUNTERSIGN_PUBLIC_URL must be a scheme and a host with no path, such as https://gw.example.com."
        )
    ALLOWED_HOSTS.append(f"[{_public.hostname}]" if ":" in _public.hostname else _public.hostname)
    CSRF_TRUSTED_ORIGINS = [COUNTERSIGN_PUBLIC_URL]
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"

ROOT_URLCONF = "controlplane.urls"
ASGI_APPLICATION = "controlplane.asgi.application"
USE_I18N = False
TIME_ZONE = "UTC"

# Storage and background work

DATABASE_URL: str = env.str("DATABASE_URL", "")
REDIS_URL: str = env.str("REDIS_URL", "")

_database: dict[str, Any]
if DATABASE_URL:
    if urlsplit(DATABASE_URL).scheme not in ("postgres", "postgresql"):
        raise ImproperlyConfigured("DATABASE_URL must start with postgres:// or postgresql://.")
    _database = env.db_url("DATABASE_URL")
    # A dead peer must surface as an error well within a lease.
    _database["OPTIONS"] = {"connect_timeout": 5, "tcp_user_timeout": 5_000} | _database.get("OPTIONS", {})
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": environment.data_dir() / "countersign.sqlite3",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 5,
            "cached_statements": 512,
            "init_command": "PRAGMA page_size=8192; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            # Otherwise each many-row statement writes its undo log to a temporary file.
            " PRAGMA temp_store=MEMORY;"
            # Each busy session rewrites the same few pages: cache them, and copy them out less often.
            " PRAGMA cache_size=-16000; PRAGMA wal_autocheckpoint=8000",
        },
    }
DATABASES = {"default": _database}

# The feed keeps its items for these, even before they first run.
COUNTERSIGN_FEED_FOLLOWERS = ("usage", "webhooks")

CHANNEL_LAYERS: dict[str, dict[str, Any]] = {
    "default": (
        {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": {"hosts": [REDIS_URL]}}
        if REDIS_URL
        else {"BACKEND": "channels.layers.InMemoryChannelLayer"}
    )
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}},
}

# Apps, pages and accounts

INSTALLED_APPS = [
    # Neither of these two builds a site: controlplane.admin.site does, when the URLs load.
    "unfold.apps.BasicAppConfig",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "controlplane",  # before auth and staticfiles, whose `createsuperuser` and `runserver` it replaces
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "django_htmx",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "tenants",
    "gateway",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "controlplane.dashboard.middleware.StaticFiles",
    "controlplane.dashboard.middleware.protect_responses",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "controlplane.dashboard.middleware.refuse_nul_in_url",
]

# The wheel carries the templates inside this package; a checkout has them beside it.
TEMPLATE_DIR = PACKAGE_DIR / "templates"
if not TEMPLATE_DIR.is_dir():
    TEMPLATE_DIR = PACKAGE_DIR.parent / "templates"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [TEMPLATE_DIR],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "libraries": {
                "suspensions": "controlplane.dashboard.suspension_tags",
                "snippets": "controlplane.dashboard.snippet_tags",
                "formats": "controlplane.dashboard.formats",
                "reference": "controlplane.api.reference.markup",
                "changed_fields": "controlplane.dashboard.changed_fields",
            },
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
STATIC_URL = "/static/"
# Files are served from the packages that hold them, so there is no collectstatic step.
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "tenants.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
# Cookies ignore ports, so the default names would clash with any other Django site on localhost.
SESSION_COOKIE_NAME = "countersign_session"
CSRF_COOKIE_NAME = "countersign_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "controlplane.dashboard.errors.csrf_failure"

ACCOUNT_ADAPTER = "controlplane.accounts.adapter.AccountAdapter"
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"reset_password": "10/m/ip,5/h/key", "mail_invitation": "100/h/key"}
MFA_ADAPTER = "controlplane.accounts.adapter.SecondFactorAdapter"
MFA_FORMS = {
    "add_webauthn": "controlplane.accounts.passkey_forms.Add",
    "login_webauthn": "controlplane.accounts.passkey_forms.SignIn",
    "authenticate_webauthn": "controlplane.accounts.passkey_forms.SecondFactor",
    "reauthenticate_webauthn": "controlplane.accounts.passkey_forms.Confirm",
}
MFA_SUPPORTED_TYPES = ["totp", "webauthn", "recovery_codes"]
MFA_PASSKEY_LOGIN_ENABLED = True
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_TOTP_ISSUER = "Countersign"
MFA_TOTP_TOLERANCE = 1
SOCIALACCOUNT_ADAPTER = "controlplane.accounts.sso.SingleSignOnAdapter"
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": identity_providers(env.ENVIRON)}}
# The sign-in throttle counts in the cache, so every process must see the same one. A full cache drops
# live counts, hence the room.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "controlplane_cacheentry",
        "OPTIONS": {"MAX_ENTRIES": 50_000},
    }
}

EMAIL_URL: str = env.str("EMAIL_URL", "")
MAILERS = {"default": {"OPTIONS": smtp_options(EMAIL_URL) if EMAIL_URL else {}}}
if EMAIL_URL:
    if not COUNTERSIGN_PUBLIC_URL:
        raise ImproperlyConfigured("EMAIL_URL needs COUNTERSIGN_PUBLIC_URL, for the links in its mails.")
    DEFAULT_FROM_EMAIL = env.str("EMAIL_FROM", f"Countersign <countersign@{_public.hostname}>")

UNFOLD = {
    "SITE_TITLE": "Countersign admin",
    "SITE_HEADER": "Countersign admin",
    "SITE_SYMBOL": "verified",
    "SITE_FAVICONS": [{"rel": "icon", "href": f"{STATIC_URL}countersign/icon.svg"}],
    "STYLES": [f"{STATIC_URL}countersign/admin.css"],
    "SCRIPTS": [f"{STATIC_URL}countersign/admin.js"],
    "SHOW_HISTORY": False,
    "SIDEBAR": {"navigation": "controlplane.admin.sidebar.navigation"},
    "COLORS": {
        "primary": {
            "50": "#f0fdfa",
            "100": "#ccfbf1",
            "200": "#99f6e4",
            "300": "#5eead4",
            "400": "#2dd4bf",
            "500": "#14b8a6",
            "600": "#0f766e",
            "700": "#115e59",
            "800": "#134e4a",
            "900": "#0b3b38",
            "950": "#042f2e",
        }
    },
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["controlplane.api.authentication.RestKeyAuthentication"],
    "DEFAULT_PARSER_CLASSES": ["controlplane.api.parsing.StrictJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "controlplane.api.schema.Schema",
    "EXCEPTION_HANDLER": "controlplane.api.errors.handle_exception",
    "COERCE_DECIMAL_TO_STRING": False,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Countersign",
    "DESCRIPTION": "One tenant's configuration and evidence.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": r"/api/v1/tenants/\{tenant\}",
    "DEFAULT_QUERY_MANAGER": "_default_manager",
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_GENERATE_CHOICE_DESCRIPTION": False,
    "ENUM_NAME_OVERRIDES": {
        "Role": "tenants.roles.Role",
        "ToolVersionStatus": "controlplane.tool_versions.Status",
        "WebhookTopic": "tenants.webhooks.Topic",
        "WebhookFormat": "tenants.webhooks.Webhook.Format",
        "DeliveryState": "controlplane.webhooks.tables.Delivery.State",
        "HealthStatus": "controlplane.usage.health.Status",
        "RestKeyRole": "tenants.roles.REST_KEY_ROLES",
    },
}
