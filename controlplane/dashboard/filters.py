"""The filters of sessions, receipts and the content log, for pages and REST.

Each picks one index to read in order. Whatever else was asked for is tested on a bounded number of rows.
"""

import re
from functools import reduce
from operator import and_
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django_filters import CharFilter, ChoiceFilter, DateFilter, FilterSet, UUIDFilter

from controlplane.api.filters import FlagFilter
from controlplane.content_reads import ContentRead
from controlplane.dashboard.paging import (
    FIRST_ID,
    LAST_ID,
    PAGE_SIZE,
    Page,
    Scan,
    of_agent,
    read_page,
    scan_page,
    scanned,
)
from controlplane.periods import first_id_after, first_id_of
from controlplane.visibility import own_subject
from gateway.models import HAS_REFUSALS, HAS_SUBJECT, NAMED, NOT_CLOSED, Receipt, Session
from tenants.models import Agent, Tenant, subject_key
from tenants.roles import Actor

_PART_OF_AN_ID = re.compile("[0-9a-f-]+", re.IGNORECASE)
_CLOSED = Q(state=Session.State.CLOSED)


def agent_names(tenant: Tenant) -> list[str]:
    """Retired agents too: their sessions stay."""
    return list(Agent.of(tenant).order_by("name").values_list("name", flat=True).distinct())


def agent_ids(tenant: Tenant | int, name: str) -> list[int]:
    """More than one if the name was retired and used again."""
    return list(Agent.of(tenant).filter(name=name).values_list("id", flat=True))


class ListFilter(FilterSet):  # type: ignore[misc]
    """Reads a page of what the actor may see. Raises ValidationError for a query that makes no sense."""

    def __init__(self, request: HttpRequest, actor: Actor, tenant: Tenant) -> None:
        super().__init__(request.GET, Session.unscoped.none(), request=request)
        self.actor, self.tenant = actor, tenant
        if not self.is_valid():
            raise ValidationError(self.errors.as_data())
        self.chosen: dict[str, Any] = self.form.cleaned_data

    @property
    def is_used(self) -> bool:
        return any(self.chosen.values())

    def page(self, size: int = PAGE_SIZE) -> Page:
        raise NotImplementedError


class _OfSessions(ListFilter):
    agent = CharFilter(help_text="The agent's name.")
    since = DateFilter(help_text="The session opened on this day or later, in UTC.")
    until = DateFilter(help_text="The session opened on this day or earlier, in UTC.")

    def agents(self) -> list[int]:
        """Empty if none was asked for."""
        return (agent_ids(self.tenant, name) or [0]) if (name := self.chosen["agent"]) else []

    def scan(self, rows: QuerySet[Any], *wanted: Q) -> Scan:
        since, until = self.chosen["since"], self.chosen["until"]
        first, end = first_id_of(since) if since else FIRST_ID, first_id_after(until) if until else LAST_ID
        return Scan(rows, first, end, reduce(and_, wanted, Q()))


class SessionFilter(_OfSessions):
    state = ChoiceFilter(choices=Session.State.choices)
    name = CharFilter(max_length=128, help_text="Part of the session's name, or its id.")
    subject = CharFilter(help_text="The whole name of the person or customer that the agent acted for.")
    refused = FlagFilter(help_text="Whether a model call was refused or a tool was blocked.")

    def page(self, size: int = PAGE_SIZE) -> Page:
        indexed, tested = self._conditions()
        text, whole_id = self.chosen["name"], _as_id(self.chosen["name"])
        sessions = scanned(Session, self.tenant).defer("histories").prefetch_related("agent")
        if self.chosen["state"] == Session.State.CLOSED:
            # Needs no bound: those that it skips are the few that are still open.
            sessions = sessions.filter(_CLOSED)
        by_name = []
        if text:
            by_name.append(Q(name__icontains=text))
            # A one-shot session is named after its id, so nothing else can match one.
            if whole_id or not _PART_OF_AN_ID.fullmatch(text):
                by_name.append(NAMED)
        agents = self.agents()
        if len(agents) == 1 and not indexed:
            sessions, lead = of_agent(sessions, agents[0]), []
        else:
            tested += [Q(agent__in=agents)] if agents else []
            lead = indexed[:1] or by_name[1:]
        scan = self.scan(sessions.filter(*lead), *indexed[1:], *tested, *by_name[:1])
        if whole_id and scan.first <= whole_id < scan.end:
            scan.known = sessions.filter(*indexed, *tested, id=whole_id).first()
        return scan_page(self.request, scan, size)

    def _conditions(self) -> tuple[list[Q], list[Q]]:
        """Agent and name aside: those that have an index, the narrowest first, and those that have none."""
        chosen, indexed, tested = self.chosen, [], []
        if (own := own_subject(self.actor, self.tenant)) is not None:
            indexed.append(HAS_SUBJECT & Q(subject_key=own))
        if chosen["state"] and chosen["state"] != Session.State.CLOSED:
            indexed.append(NOT_CLOSED & Q(state=chosen["state"]))
        if chosen["subject"]:
            indexed.append(
                HAS_SUBJECT & Q(subject_key=subject_key(self.tenant.journal_key(), chosen["subject"]))
            )
        if chosen["refused"] == "true":
            indexed.append(HAS_REFUSALS)
        elif chosen["refused"]:
            tested.append(~HAS_REFUSALS)
        return indexed, tested


class ReceiptFilter(_OfSessions):
    complete = FlagFilter(help_text="False for receipts in which some call's outcome is unknown.")

    def page(self, size: int = PAGE_SIZE) -> Page:
        complete, agents = self.chosen["complete"], self.agents()
        receipts = scanned(Receipt, self.tenant)
        if len(agents) == 1 and complete != "false":
            # A receipt's row does not name its agent.
            sessions = of_agent(scanned(Session, self.tenant), agents[0]).filter(_CLOSED).only("id")
            scan = self.scan(sessions, Q(receipt__complete=True) if complete == "true" else Q())
            page = scan_page(self.request, scan, size)
            found = Receipt.unscoped.in_bulk([session.pk for session in page.rows])
            return page._replace(rows=[found[row.pk] for row in page.rows if row.pk in found])
        scan = self.scan(
            receipts.filter(complete=False) if complete == "false" else receipts,
            Q(complete=True) if complete == "true" else Q(),
            Q(session__agent__in=agents) if agents else Q(),
        )
        return scan_page(self.request, scan, size)


class ContentReadFilter(ListFilter):
    session = UUIDFilter(help_text="A session's id.")
    reader = CharFilter(help_text="Exactly as the log names them.")

    def page(self, size: int = PAGE_SIZE) -> Page:
        asked = {"session_id": self.chosen["session"], "reader": self.chosen["reader"]}
        reads = ContentRead.of(self.tenant).filter(**{name: value for name, value in asked.items() if value})
        return read_page(self.request, reads, size)


def _as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None
