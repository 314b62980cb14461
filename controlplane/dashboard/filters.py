"""The filters of the session list, for pages and REST."""

from uuid import UUID

from django.db.models import Q, QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet

from gateway.models import Session


class SessionFilter(FilterSet):  # type: ignore[misc]
    agent = CharFilter("agent__name", help_text="The agent's name.")
    state = ChoiceFilter(choices=Session.State.choices)
    name = CharFilter(method="by_name", max_length=128, help_text="Part of the session's name, or its id.")

    def by_name(self, sessions: QuerySet[Session], field: str, text: str) -> QuerySet[Session]:
        named = Q(name__icontains=text)
        try:
            return sessions.filter(named | Q(id=UUID(text)))
        except ValueError:
            return sessions.filter(named)
