"""Adds up a batch of the feed's items, for each roll-up that they belong in."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast, get_args

from controlplane.usage.figures import Figures
from controlplane.usage.tables import DAY, HOUR, Dimension
from gateway.feed.items import AttemptFinished, CallRefused, Item, ToolAllowed
from tenants.models import Agent, Member, Tenant, subject_key
from tenants.vault import WrongMasterKey

QUARTER_DAY = 6 * HOUR
# How long the rows of the short spans are kept: two of the periods that they chart, and a margin.
KEPT_SECONDS = {HOUR: 3 * DAY, QUARTER_DAY: 15 * DAY}
MAX_NAME_LENGTH = 256

Counted = AttemptFinished | CallRefused | ToolAllowed
# Looked up by type, since `isinstance` is slow to say no.
_COUNTED = frozenset(get_args(Counted))


class Key(NamedTuple):
    tenant_id: int
    subject_key: str
    span: int
    dimension: str
    start: int
    name: str


def count(items: Sequence[Item], now: float) -> dict[Key, Figures]:
    counted = cast(list[Counted], [item for item in items if type(item) in _COUNTED])
    # A deleted tenant has no agents, so its items are dropped.
    agents = Agent.unscoped.filter(pk__in={item.agent_id for item in counted})
    names = {(tenant, pk): name for tenant, pk, name in agents.values_list("tenant", "pk", "name")}
    sums: dict[Key, Figures] = {}
    for (tenant, agent_id, member, is_tool, name, hour), figures in _by_hour(counted).items():
        if (agent := names.get((tenant, agent_id))) is None:
            continue
        kind = Dimension.TOOL.value if is_tool else Dimension.MODEL.value
        shares = (
            (Dimension.KIND.value, kind, figures),
            (kind, storable(name), figures),
            # Models and tools take such different times that a mixture would say nothing.
            (Dimension.AGENT.value, agent, figures.without_latency() if is_tool else figures),
        )
        at = hour * HOUR
        for span in (DAY, *(span for span, kept in KEPT_SECONDS.items() if now - at < kept)):
            for subject in {"", member}:
                for dimension, label, share in shares:
                    key = Key(tenant, subject, span, dimension, at - at % span, label)
                    sums[key] = sums[key] + share if key in sums else share
    return sums


def storable(name: str) -> str:
    return name[:MAX_NAME_LENGTH].replace("\0", "\ufffd")


def _by_hour(items: Sequence[Counted]) -> dict[tuple[int, int, str, bool, str, int], Figures]:
    """The only work that is done for each call."""
    tenants = Tenant.objects.filter(pk__in={item.tenant_id for item in items if item.subject_key})
    members = {
        tenant.pk: _member_keys(tenant, tenant.config_version, tenant.created_at) for tenant in tenants
    }
    groups: dict[tuple[int, int, str, bool, str, int], Figures] = defaultdict(Figures)
    for item in items:
        if isinstance(item, AttemptFinished):
            is_tool, name = item.target.is_tool, item.target.name
        else:
            is_tool, name = isinstance(item, ToolAllowed) or item.is_tool, item.name
        if name is None:
            continue
        member = item.subject_key if item.subject_key in members.get(item.tenant_id, ()) else ""
        figures = groups[item.tenant_id, item.agent_id, member, is_tool, name, item.at // HOUR]
        if isinstance(item, AttemptFinished):
            figures.count(item)
        elif isinstance(item, CallRefused):
            figures.refusals += 1
        else:
            figures.tool_calls += 1
    return groups


@lru_cache(maxsize=1024)
def _member_keys(tenant: Tenant, *version: object) -> frozenset[str]:
    """Subjects can be millions, so only those who can sign in get roll-ups of their own."""
    try:
        key = tenant.journal_key()
    except WrongMasterKey:
        return frozenset()
    return frozenset(
        subject_key(key, email) for email in Member.of(tenant).values_list("user__email", flat=True)
    )
