"""What a tenant configures, gathered from tenants.tables. Write these only through tenants.actions."""

from tenants.tables.agents import Agent
from tenants.tables.backends import SERVED_MODEL_KINDS, TOOL_KINDS, AddressAllowance, Backend, BackendKind
from tenants.tables.issuers import Issuer
from tenants.tables.keys import AgentKey, Key, RestKey
from tenants.tables.members import Member
from tenants.tables.policies import Policy
from tenants.tables.revocations import Revocation
from tenants.tables.routes import MAX_PRICE, PRICE_PARTS, ModelRoute, RouteTarget
from tenants.tables.signing_keys import SigningKey
from tenants.tables.subjects import revocable_name, subject_key
from tenants.tables.tenancy import Change, Configured, Retirable, Tenant
from tenants.tables.users import User

# isort: split
# Django finds their models through this module. They come last because they import from it.
from tenants import invitations, pins, suspensions, webhooks  # noqa: F401

__all__ = [
    "MAX_PRICE",
    "PRICE_PARTS",
    "SERVED_MODEL_KINDS",
    "TOOL_KINDS",
    "AddressAllowance",
    "Agent",
    "AgentKey",
    "Backend",
    "BackendKind",
    "Change",
    "Configured",
    "Issuer",
    "Key",
    "Member",
    "ModelRoute",
    "Policy",
    "RestKey",
    "Retirable",
    "Revocation",
    "RouteTarget",
    "SigningKey",
    "Tenant",
    "User",
    "revocable_name",
    "subject_key",
]
