"""The operators' admin site, and what it holds."""

from typing import Any

from allauth.account.decorators import secure_admin_login
from django.apps import apps
from django.core.paginator import InvalidPage
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.sites import UnfoldAdminSite

from controlplane.admin import (
    agents,
    backends,
    evidence,
    identity,
    keys,
    ledgers,
    people,
    policies,
    routes,
    suspensions,
    tenants,
)
from controlplane.admin.tables import TableAdmin
from gateway.models import Alert, Ledger, Receipt, Session
from tenants import models
from tenants.suspensions import Suspension, TenantDeletion

_FIRST_APPS = ("tenants", "gateway", "controlplane")


class OperatorSite(UnfoldAdminSite):
    """Has no account forms of its own, since they would bypass the throttles."""

    index_title = "All tables"

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response: HttpResponse = secure_admin_login(lambda request: redirect("admin:index"))(request)
        return response

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return redirect("account_change_password")

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[dict[str, Any]]:
        by_label = {app["app_label"]: app for app in super().get_app_list(request, app_label)}
        return [by_label.pop(label) for label in _FIRST_APPS if label in by_label] + list(by_label.values())

    def list_the_rest(self) -> None:
        for model in apps.get_models():
            if not self.is_registered(model):
                # `register` refuses a composite key, which only a row's own page would trip over.
                self._registry[model] = TableAdmin(model, self)

    def search(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        try:
            response: HttpResponse = super().search(request, extra_context)
        except InvalidPage:
            raise Http404 from None
        return response


site = OperatorSite()
site.register(models.Tenant, tenants.TenantAdmin)
site.register(models.User, people.UserAdmin)
site.register(models.Member, people.MemberAdmin)
site.register(models.Backend, backends.BackendAdmin)
site.register(models.ModelRoute, routes.RouteAdmin)
site.register(models.Agent, agents.AgentAdmin)
site.register(models.AgentKey, keys.AgentKeyAdmin)
site.register(models.RestKey, keys.RestKeyAdmin)
site.register(models.SigningKey, tenants.SigningKeyAdmin)
site.register(models.AddressAllowance, tenants.AllowanceAdmin)
site.register(models.Change, tenants.ChangeAdmin)
site.register(Session, evidence.SessionAdmin)
site.register(Receipt, evidence.ReceiptAdmin)
site.register(models.Issuer, identity.IssuerAdmin)
site.register(models.Revocation, identity.RevocationAdmin)
site.register(models.Policy, policies.PolicyAdmin)
site.register(Ledger, ledgers.LedgerAdmin)
site.register(Alert, ledgers.AlertAdmin)
site.register(Suspension, suspensions.SuspensionAdmin)
site.register(TenantDeletion, suspensions.DeletionAdmin)
site.list_the_rest()
