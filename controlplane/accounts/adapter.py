"""How django-allauth behaves here."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.http import HttpRequest

from tenants.models import User


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return "/"

    def login(self, request: HttpRequest, user: User) -> None:
        # Only signing in adds browser sessions, so clearing here keeps their table small with no task.
        request.session.clear_expired()
        super().login(request, user)

    def add_message(
        self, request: HttpRequest, level: int, message_template: str = "", *args: Any, **kwargs: Any
    ) -> None:
        # The page that follows a sign-in or sign-out already shows that it worked.
        if not message_template.startswith("account/messages/logged_"):
            super().add_message(request, level, message_template, *args, **kwargs)
