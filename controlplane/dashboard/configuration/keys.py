"""The pages that list and revoke keys."""

from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from controlplane.dashboard.editors import ConfigView, Listing, Removal
from controlplane.dashboard.pickers import Choices
from tenants.actions.editing import Edit
from tenants.actions.keys import revoke_key, revoke_personal_key
from tenants.models import AgentKey, RestKey
from tenants.roles import Permission

_FOR_GOOD = "It stops working at once, and cannot be brought back."
_WITH_ITS_TOKENS = f"{_FOR_GOOD} Its running calls stop, and every token that came of it falls too."


def for_table(keys: QuerySet[AgentKey]) -> QuerySet[AgentKey]:
    return keys.select_related("agent", "use").annotate(has_expired=Q(expires_at__lte=timezone.now()))


class _AgentKeys(ConfigView[AgentKey]):
    model = AgentKey
    listing = "keys"
    lookup = "pk"

    def rows(self) -> QuerySet[AgentKey]:
        return for_table(super().rows())


class AgentKeyList(_AgentKeys, Listing[AgentKey]):
    permission = Permission.SEE_OWN_USE
    template = "dashboard/keys/agent_keys.html"
    search_in = ("hint", "agent__name", "subject", "team")
    narrowed_by = {"agent": "agent__name"}

    def get(self, request: HttpRequest) -> HttpResponse:
        return (
            super().get(request)
            if self.may(Permission.READ_CONFIG)
            else redirect("my_keys", self.tenant.slug)
        )


class AgentKeyRemoval(_AgentKeys, Removal[AgentKey]):
    template = "dashboard/keys/removal.html"
    verb = "Revoke"
    consequence = _WITH_ITS_TOKENS

    def remove(self, edit: Edit, target: AgentKey) -> None:
        revoke_key(edit, target)


class _MyKeys(_AgentKeys):
    listing = "my_keys"

    def rows(self) -> QuerySet[AgentKey]:
        return super().rows().filter(member__pk=self.actor.user_id or 0)


class MyKeyList(_MyKeys, Listing[AgentKey]):
    permission = Permission.SEE_OWN_USE
    template = "dashboard/keys/my_keys.html"
    search_in = ("hint", "agent__name")

    def context(self, rows: list[Any]) -> dict[str, Any]:
        is_member = any(member.tenant_id == self.tenant.pk for member in self.memberships)
        may_make = is_member and self.may(Permission.MAKE_PERSONAL_KEYS)
        return {"may_make": may_make, "has_agents": bool(Choices(self.tenant, "personal-agents").names)}


class MyKeyRemoval(_MyKeys, Removal[AgentKey]):
    permission = Permission.MAKE_PERSONAL_KEYS
    template = "dashboard/keys/removal.html"
    verb = "Revoke"
    consequence = _WITH_ITS_TOKENS

    def remove(self, edit: Edit, target: AgentKey) -> None:
        revoke_personal_key(self.actor, self.tenant, target)


class _RestKeys(ConfigView[RestKey]):
    model = RestKey
    listing = "rest_keys"
    lookup = "pk"

    def rows(self) -> QuerySet[RestKey]:
        return super().rows().select_related("created_by")


class RestKeyList(_RestKeys, Listing[RestKey]):
    template = "dashboard/keys/rest_keys.html"
    search_in = ("hint", "role", "created_by__email")

    def context(self, rows: list[Any]) -> dict[str, Any]:
        return {"rows": [(key, key.as_actor().may(Permission.READ_CONTENT, self.tenant.pk)) for key in rows]}


class RestKeyRemoval(_RestKeys, Removal[RestKey]):
    verb = "Revoke"
    consequence = _FOR_GOOD

    def remove(self, edit: Edit, target: RestKey) -> None:
        revoke_key(edit, target)
