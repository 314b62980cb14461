"""Live pages and archives on real servers."""

import re
import subprocess
import zipfile

import httpx
import pytest
from playwright.sync_api import Expect
from websockets.sync.client import connect

from tests.support.processes import eventually, stop
from tests.support.provider import PROVIDER_KEY
from tests.support.server import PROGRAMS, standard_config

expect = Expect()
expect.set_options(timeout=30_000)


def with_a_model(new_tenant, provider):
    config = standard_config(provider.url)
    return new_tenant(config["backends"], models=config["models"], variables={"PROVIDER_KEY": PROVIDER_KEY})


def test_pages_follow_calls_and_leave_the_reader_be(new_tenant, provider, visit_as, tmp_path):
    tenant = with_a_model(new_tenant, provider)
    agent, page = tenant.agent(), visit_as(tenant, "admin")
    long_question = [{"role": "user", "content": "A line\n" * 30}]
    agent.chat(session="first", messages=long_question)
    page.goto("sessions/")
    expect(page.locator(".live")).to_have_text("Live")
    page.get_by_role("link", name="first").focus()
    agent.chat(session="second")
    expect(page.locator("tbody .name")).to_have_text(["second", "first"])
    page.keyboard.press("Enter")

    page.get_by_text("Show more").click()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.facts'))")
    agent.chat(session="first")
    expect(page.locator(".live")).to_have_text("Paused")
    assert "Chain head" in page.evaluate("getSelection().toString()")
    page.evaluate("getSelection().empty()")
    expect(page.locator("article")).to_have_count(2)
    expect(page.locator("details[open] > summary")).to_be_focused()
    agent.close("first")

    page.goto("receipts/archives/")
    page.get_by_label("First day").fill("2020-01-01")
    page.get_by_role("button", name="Build archive").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extractall(tmp_path)
    (bundle,), (keys,) = tmp_path.glob("bundles/*"), tmp_path.glob("*keys.json")
    subprocess.run([PROGRAMS / "countersign", "verify", bundle, "--keys", keys], check=True)


def hears_a_call(tenant, server):
    """Listens on `server`, while the call goes to the tenant's first."""
    tenant.add("members", email=(email := f"admin@{tenant.slug}.example.com"), role="admin")
    with httpx.Client(trust_env=False) as http:
        link = tenant.operator.run("sign_in_link", "--email", email, "--url", server.origin)
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', http.get(link).text)[1]
        http.post(link, data={"csrfmiddlewaretoken": token})
        cookie = {"Cookie": f"countersign_session={http.cookies['countersign_session']}"}
    url = f"ws://127.0.0.1:{server.port}/tenants/{tenant.slug}/live/"
    with connect(url, origin=server.origin, additional_headers=cookie, proxy=None) as socket:
        tenant.agent().chat()
        return socket.recv(30) == "moved"


def test_a_call_on_one_worker_reaches_a_page_on_another(cluster, provider):
    assert hears_a_call(with_a_model(cluster.new_tenant, provider), cluster.servers[1])


@pytest.mark.slow
def test_on_daphne_with_an_archive_that_celery_builds(cluster, provider):
    tenant, daphne = with_a_model(cluster.new_tenant, provider), cluster.install.serve_on_daphne()
    worker = cluster.install.start("countersign", "worker", "--concurrency", 1)
    try:
        assert hears_a_call(tenant, daphne)
        asked = tenant.rest.post("archives/", json={"since": "2020-01-01", "until": "2999-01-01"})
        path = f"archives/{asked.json()['id']}/"
        eventually(lambda: tenant.rest.get(path).json()["state"] == "ready", 90)
        served = daphne.http.get(
            f"/api/v1/tenants/{tenant.slug}/{path}download/",
            headers={"Authorization": f"Bearer {tenant.rest_key}"},
        )
        assert b"bundles/" in served.content
        assert served.content == tenant.rest.get(f"{path}download/").content
        assert "Traceback" not in daphne.log + worker.log.read_text()
    finally:
        stop(worker)
        daphne.stop()
