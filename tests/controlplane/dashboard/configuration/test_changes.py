from datetime import UTC, datetime

from controlplane.dashboard.changed_fields import brief_difference, difference
from tenants.models import Change
from tests.controlplane.dashboard.configuration.filling import ACME, submit


def test_pages_and_rest_filter_the_log_alike(owner, acme, rest):
    submit(owner, "agents/edit/bot/", team="red")
    Change.of(acme).filter(kind="model").update(time=datetime(2020, 2, 2, 23, 59, 59, tzinfo=UTC))
    for query, names in {
        "kind=backend": ["tools", "openai"],
        "name=bot": ["bot", "bot"],
        "actor=OWNER@": ["bot"],
        "since=2020-02-02&until=2020-02-02": ["fast"],
        "until=2020-02-01": [],
    }.items():
        assert [change.name for change in owner.get(f"{ACME}changes/?{query}").context["page"].rows] == names
        assert [change["name"] for change in rest.get(f"changes/?{query}").json()["results"]] == names
    assert owner.get(ACME + "changes/?since=x").status_code == rest.get("changes/?since=x").status_code == 400


def marked(before, after, kind="policy"):
    fields = difference(Change(kind=kind, name="x", before=before, after=after)).fields
    return {name: [[text for text, differs in side if differs] for side in sides] for name, *sides in fields}


def test_only_what_differs_is_marked():
    assert marked({"a": {"b": 1, "c": 2}}, {"a": {"b": True, "c": 2}}) == {"a.b": [["1"], ["true"]]}
    assert marked({"deny": ["a", "b"]}, {"deny": ["b", "c"]}) == {"deny": [["a"], ["c"]]}
    assert marked({"order": ["a", "b"]}, {"order": ["b", "a"]}) == {"order": [["a", "b"], ["b", "a"]]}
    assert marked({}, {"allow": [], "agents": []}) == {"allow": [[], ["(empty)"]]}
    assert marked(None, {"name": "x", "backends": [], "team": "red"}, "agent") == {"team": [[], ["red"]]}

    many = list(map(str, range(1000)))
    brief = brief_difference(Change(kind="policy", before={"deny": many}, after={"deny": [*many, "new"]}))
    assert [line.text for line in brief.fields[0].after] == ["new", "…"]
    assert not brief.is_whole
