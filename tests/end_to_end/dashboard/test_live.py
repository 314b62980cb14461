"""Live pages and archives on real servers."""

import re
import subprocess
import time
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


def set_hidden(page, is_hidden):
    """Headless Chromium shows every tab."""
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        is_hidden,
    )


def is_refresh(request):
    return "x-live" in request.headers


class Line:
    """Carries a page's sockets. It can drop them, and refuse new ones, which a page sees as a lost line."""

    def __init__(self, page):
        self.is_up, self.tries = True, 0
        page.route_web_socket(re.compile("/live/"), self._connect)

    def _connect(self, socket):
        self.tries += 1
        if self.is_up:
            self._socket = socket
            socket.connect_to_server()
        else:
            socket.close(code=1011)

    def cut(self):
        self.is_up = False
        self._socket.close(code=1011)


def test_a_hidden_tab_rests_and_then_catches_up(new_tenant, provider, visit_as):
    tenant = with_a_model(new_tenant, provider)
    page, sockets, requests = visit_as(tenant, "admin"), [], []
    page.clock.install()
    page.goto("about:blank")
    page.on("websocket", lambda socket: sockets.append(socket))
    with page.expect_response(lambda response: is_refresh(response.request)):
        page.goto("sessions/")
    with sockets[0].expect_event("close"):
        set_hidden(page, True)
    page.on("request", lambda request: requests.append(request))
    tenant.agent().chat(session="unseen")
    page.clock.run_for(60_000)
    expect(page.locator(".live")).to_be_hidden()
    assert len(sockets) == 1
    assert not any(map(is_refresh, requests))

    set_hidden(page, False)
    expect(page.locator("tbody .name")).to_have_text(["unseen"])
    expect(page.locator(".live")).to_have_text("Live")


def test_a_page_outlives_a_lost_socket_but_not_a_sign_out(new_tenant, provider, visit_as):
    tenant = with_a_model(new_tenant, provider)
    page = visit_as(tenant, "admin")
    line, mark = Line(page), page.locator(".live")
    page.clock.install()
    page.goto("sessions/")
    expect(mark).to_have_text("Live")

    line.cut()
    expect(mark).to_have_text("Offline")
    tenant.agent().chat(session="missed")
    line.is_up = True
    expect(mark).to_have_text("Live")
    expect(page.locator("tbody .name")).to_have_text(["missed"])

    # While the clock stands still, only coming back to the tab can make it try again.
    page.clock.pause_at(time.time() + 60)
    line.cut()
    expect(mark).to_have_text("Offline")
    set_hidden(page, True)
    line.is_up = True
    set_hidden(page, False)
    expect(mark).to_have_text("Live")

    # A browser does not say why a handshake was refused.
    set_hidden(page, True)
    page.clock.run_for(60_000)
    page.clock.resume()
    page.context.clear_cookies()
    line.is_up = False
    with page.expect_request(is_refresh):
        set_hidden(page, False)
    expect(mark).to_be_hidden()
    tries = line.tries
    page.clock.run_for(120_000)
    assert line.tries == tries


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
