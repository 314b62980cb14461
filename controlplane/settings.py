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

# Lets generic base classes such as ModelAdmin[Agent] be subscripted at run time.
django_stubs_ext.monkeypatch()

env = environ.Env()
PACKAGE_DIR = Path(__file__).resolve().parent

# Countersign

COUNTERSIGN_MASTER_KEY = environment.master_key()
COUNTERSIGN_PUBLIC_URL: str = env.str("COUNTERSIGN_PUBLIC_URL", "").rstrip("/")
COUNTERSIGN_METRICS_TOKEN: str = env.str("COUNTERSIGN_METRICS_TOKEN", "")
COUNTERSIGN_IDLE_SECONDS: float = env.float("COUNTERSIGN_IDLE_SECONDS", 15 * 60)
COUNTERSIGN_LEASE_SECONDS: float = env.float("COUNTERSIGN_LEASE_SECONDS", 15)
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
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

_database: dict[str, Any]
if DATABASE_URL:
    if urlsplit(DATABASE_URL).scheme not in ("postgres", "postgresql"):
        raise ImproperlyConfigured("DATABASE_URL must start with postgres:// or postgresql://.")
    _database = env.db_url("DATABASE_URL")
    # A dead peer must surface as an error well within a lease.
    _database["OPTIONS"] = {"connect_timeout": 5, "tcp_user_timeout": 10_000} | _database.get("OPTIONS", {})
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": environment.data_dir() / "countersign.sqlite3",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 5,
            "cached_statements": 512,
            "init_command": "PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
        },
    }
DATABASES = {"default": _database}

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
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "tenants",
    "gateway",
    "controlplane",
]
AUTH_USER_MODEL = "tenants.User"

# The wheel carries the templates inside this package; a checkout has them beside it.
TEMPLATE_DIR = PACKAGE_DIR / "templates"
if not TEMPLATE_DIR.is_dir():
    TEMPLATE_DIR = PACKAGE_DIR.parent / "templates"
