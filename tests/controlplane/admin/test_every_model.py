"""The admin has every model, shows no secret or content of any, and reads no more as they grow."""

import re
from base64 import b64encode

import pytest
from django.apps import apps
from django.contrib.admin.utils import quote
from django.db import connection, models
from django.test.utils import CaptureQueriesContext

from controlplane.admin.endless import EndlessAdmin
from controlplane.admin.site import site
from controlplane.admin.tables import SAFE_TEXTS, TableAdmin
from gateway.models import Session
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.models import User
from tenants.roles import COMMAND_LINE
from tests.controlplane.admin.test_site import list_url
from tests.controlplane.conftest import PROVIDER_KEY
from tests.support.planting import plant, planted_text
from tests.support.provider import completion

# Columns that may hold a credential, or what an agent or a backend said.
SENSITIVE = re.compile(
    r"secret|token|hash|password|sealed|data$|^(session_|cache_)?key$|^(value|payload|state|mark|request|"
    r"address|client|subscriptions|template|definition|attempts|items|outcome|checkpoint)$"
)
TABLES = [model for model, each in site._registry.items() if isinstance(each, TableAdmin)]


def test_every_model_is_there_and_every_text_called_safe_exists():
    assert [model for model in apps.get_models() if not site.is_registered(model)] == []
    for label, names in SAFE_TEXTS.items():
        assert set(names) <= {column.name for column in apps.get_model(label)._meta.fields}, label


def test_no_page_holds_a_secret_or_content(acme, operator, recorder, rest):
    asked = [{"role": "user", "content": "A private question"}]
    session = recorder.close(recorder.call("chat", asked, completion("A private answer")))
    with editing(COMMAND_LINE, acme) as edit:
        key, secret = create_agent_key(edit, agent="bot")
    user = User.objects.create_user("someone@example.com", "correct horse battery")
    secrets = [PROVIDER_KEY, rest.key, secret, key.hash, user.password, operator.session.session_key]
    secrets += ["private question", "private answer"]
    for data in (acme.sealed_journal_key, acme.journal_key(), session.secret, session.head_mac):
        secrets += [bytes(data).hex(), b64encode(data).decode(), repr(bytes(data))[2:-1]]
    urls = ["/admin/", "/admin/search/?s=a&extended=1"]
    for model in site._registry:
        urls.append(list_url(model))
        if model not in TABLES:
            urls.append(f"{list_url(model)}?q=a")
            urls += [f"{list_url(model)}{quote(row.pk)}/change/" for row in model._base_manager.all()[:1]]
    pages = {url: operator.get(url) for url in urls if url not in map(list_url, TABLES)}
    rows = plant(acme, TABLES)
    pages |= {url: operator.get(url) for url in map(list_url, TABLES)}
    for model in TABLES:
        secrets += [
            planted_text(model, column)
            for column in model._meta.concrete_fields
            if SENSITIVE.search(column.name) or isinstance(column, models.BinaryField)
        ]
        for view in ("change", "history", "delete"):
            assert operator.get(f"{list_url(model)}{quote(str(rows[model].pk))}/{view}/").status_code == 404
        assert pages[list_url(model)].context["cl"].result_list, model

    for url, page in pages.items():
        assert page.status_code == 200, url
        assert [each for each in secrets if each in page.text] == [], url
        assert not re.search(r"b(&#x27;|')\\x|memory at 0x", page.text), url
    assert "~invitation.email~" in pages["/admin/tenants/invitation/"].text
    assert "call.finished" in pages[f"{list_url(Session)}{session.pk}/change/"].text


@pytest.mark.slow
def test_growing_lists_make_fixed_queries_and_count_nothing(acme, rival, operator, recorder):
    def queries():
        found = {}
        for model, each in site._registry.items():
            if isinstance(each, EndlessAdmin) and model._base_manager.exists():
                with CaptureQueriesContext(connection) as made:
                    assert operator.get(f"{list_url(model)}?_facets=1&o=2").status_code == 200
                assert not [query for query in made if "COUNT(" in query["sql"]], model
                found[model] = len(made)
        return found

    recorder.call(None)
    plant(acme, TABLES)
    few = queries()
    for _ in range(3):
        recorder.call(None)
    plant(rival, TABLES)
    assert queries() == few


def test_a_session_is_found_by_id_or_name_and_pages_its_events(acme, operator, recorder, monkeypatch):
    monkeypatch.setattr("controlplane.admin.endless.SEARCHED_ROWS", 2)
    monkeypatch.setattr("controlplane.admin.evidence.EVENTS_SHOWN", 2)
    old, new, _ = recorder.close(recorder.call("job-1")), recorder.call("job-2"), recorder.call("other")

    def found(query):
        return list(operator.get(f"{list_url(Session)}?{query}").context["cl"].result_list)

    assert found("q=job") == [new]
    assert found(f"q={old.pk}") == found(f"tenant__id__exact={acme.pk}&state__exact=closed") == [old]
    first, last = (operator.get(f"{list_url(Session)}{old.pk}/change/?events={at}").text for at in ("x", 2))
    assert ("?events=2" in first, "session.closed" in first) == (True, False)
    assert ("Later events" in last, "session.closed" in last) == (False, True)
