"""Turns the feed's items into what webhooks are told. No notice holds content or a subject's name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from controlplane.dashboard.addresses import public_origin
from gateway.feed import items as feed
from gateway.ledgers.meters import in_units, in_words
from gateway.mcp.tables import Approval
from gateway.models import Ledger
from tenants.models import Agent, Backend, Tenant
from tenants.webhooks import Topic

# Every webhook gets these two, whatever it has chosen.
TEST, DROPPED = "webhook.test", "events.dropped"
EVENTS = (*Topic.values, TEST, DROPPED)
MAX_GROUPS = 20

TOPICS: dict[type, Topic] = {
    feed.ApprovalRequested: Topic.APPROVAL_REQUESTED,
    feed.ApprovalDecided: Topic.APPROVAL_DECIDED,
    feed.BudgetAlerted: Topic.BUDGET_ALERTED,
    feed.CallRefused: Topic.CALLS_REFUSED,
    feed.SessionQuarantined: Topic.SESSION_QUARANTINED,
    feed.ToolChanged: Topic.TOOLS_CHANGED,
}
_DECISIONS: dict[str, str] = {Approval.State.USED: Approval.State.APPROVED}


class Notice(NamedTuple):
    event: str
    data: dict[str, Any]


def notices_of(tenant: Tenant, items: Sequence[feed.Item]) -> dict[str, list[Notice]]:
    """By event. Whatever has been deleted since is passed over."""
    found: defaultdict[str, list[Notice]] = defaultdict(list)
    for read in (_approvals, _budgets, _quarantines, _refusals, _tools):
        for notice in read(tenant, items):
            found[notice.event].append(notice)
    return found


def notice(tenant: Tenant, event: str, page: str, **data: Any) -> Notice:
    return Notice(event, {"tenant": tenant.slug, **data, "url": _link(tenant, page)})


def dropped(tenant: Tenant, event: str, count: int) -> Notice:
    return notice(tenant, DROPPED, "webhooks/", count=count, groups=[{"event": event, "count": count}])


def joined(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Two summaries as one. The count is exact, and the first groups to appear are kept."""
    groups = {_identity(group): group for group in earlier["groups"]}
    for group in later["groups"]:
        if known := groups.get(_identity(group)):
            groups[_identity(group)] = known | {"count": known["count"] + group["count"]}
        elif len(groups) < MAX_GROUPS:
            groups[_identity(group)] = group
    return earlier | {"count": earlier["count"] + later["count"], "groups": list(groups.values())}


def _identity(group: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(value for name, value in group.items() if name not in ("count", "url"))


def _approvals(tenant: Tenant, items: Sequence[feed.Item]) -> Iterator[Notice]:
    asked = [item.approval_id for item in _only(feed.ApprovalRequested, items)]
    decided = dict.fromkeys(item.approval_id for item in _only(feed.ApprovalDecided, items))
    rows = Approval.of(tenant).select_related("agent", "policy", "decided_by").defer("sealed", "policy__spec")
    found = rows.in_bulk({*asked, *decided})

    def about(row: Approval, event: str, **data: Any) -> Notice:
        call = {"id": row.id, "agent": row.agent.name, "tool": row.tool, "policy": row.policy.name}
        return notice(tenant, event, f"approvals/{row.id}/", **call, **data)

    for row in filter(None, map(found.get, asked)):
        # Once it is decided, the column holds when the decision ends.
        yield about(row, Topic.APPROVAL_REQUESTED, expires_at=None if row.decided_at else row.expires_at)
    for row in filter(None, map(found.get, decided)):
        decision, by = _DECISIONS.get(row.state, row.state), row.withdrawn_by or str(row.decided_by)
        yield about(row, Topic.APPROVAL_DECIDED, decision=decision, by=by)


def _budgets(tenant: Tenant, items: Sequence[feed.Item]) -> Iterator[Notice]:
    alerts = _only(feed.BudgetAlerted, items)
    rows = Ledger.of(tenant).select_related("policy").defer("recent", "policy__spec")
    ledgers = rows.in_bulk({alert.ledger for alert in alerts})
    for alert in alerts:
        if ledger := ledgers.get(alert.ledger):
            yield notice(
                tenant,
                Topic.BUDGET_ALERTED,
                "budgets/",
                policy=ledger.policy.name,
                # Less a session's name, which is the caller's own text and may name the subject.
                holder=":".join(ledger.holder.split(":")[:3]),
                meter=ledger.meter,
                period=ledger.period,
                percent=alert.percent,
                spent=_amount(ledger.meter, alert.spent),
                cap=_amount(ledger.meter, alert.cap),
                summary=f"{in_words(ledger.meter, alert.spent)} of {in_words(ledger.meter, alert.cap)}",
            )


def _quarantines(tenant: Tenant, items: Sequence[feed.Item]) -> Iterator[Notice]:
    sessions = _only(feed.SessionQuarantined, items)
    agents = _names(Agent, tenant, (item.agent_id for item in sessions))
    for item in sessions:
        page, agent = f"sessions/{item.session_id}/", agents.get(item.agent_id, "")
        yield notice(tenant, Topic.SESSION_QUARANTINED, page, session=item.session_id, agent=agent)


def _refusals(tenant: Tenant, items: Sequence[feed.Item]) -> Iterator[Notice]:
    if not (refusals := _only(feed.CallRefused, items)):
        return
    kinds = [(item.agent_id, item.is_tool, item.name, item.code) for item in refusals]
    examples = dict(zip(kinds, refusals, strict=True))
    common = [(examples[kind], count) for kind, count in Counter(kinds).most_common(MAX_GROUPS)]
    agents = _names(Agent, tenant, (item.agent_id for item, _ in common))
    groups = [
        {
            "agent": agents.get(item.agent_id, ""),
            "kind": "tool" if item.is_tool else "model",
            "name": item.name,
            "code": item.code,
            "count": count,
            "url": _link(tenant, f"sessions/{item.session_id}/"),
        }
        for item, count in common
    ]
    yield notice(tenant, Topic.CALLS_REFUSED, "sessions/?refused=true", count=len(refusals), groups=groups)


def _tools(tenant: Tenant, items: Sequence[feed.Item]) -> Iterator[Notice]:
    if not (changes := _only(feed.ToolChanged, items)):
        return
    common = Counter((item.backend_id, item.tool) for item in changes).most_common(MAX_GROUPS)
    backends = _names(Backend, tenant, (backend for (backend, _), _ in common))
    groups = [
        {"backend": backends.get(backend, ""), "tool": tool, "count": count}
        for (backend, tool), count in common
    ]
    yield notice(tenant, Topic.TOOLS_CHANGED, "approvals/", count=len(changes), groups=groups)


def _only[T](kind: type[T], items: Sequence[feed.Item]) -> list[T]:
    return [item for item in items if isinstance(item, kind)]


def _names(model: type[Agent | Backend], tenant: Tenant, ids: Iterable[int]) -> dict[int, str]:
    return dict(model.of(tenant).filter(pk__in=set(ids)).values_list("pk", "name"))


def _amount(meter: str, amount: int) -> str:
    units = in_units(meter, amount)
    return str(units) if isinstance(units, int) else f"{units:f}"


def _link(tenant: Tenant, page: str) -> str:
    return f"{public_origin()}/tenants/{tenant.slug}/{page}"
