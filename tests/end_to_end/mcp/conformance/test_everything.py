"""The reference server, server-everything, works through the gateway as it does directly.

It speaks only the legacy revisions, so a modern client is compared with a direct legacy one.
Its tool that fetches a URL is never called.
"""

import re
import socket
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.support.mcp_client import ERAS, text_of
from tests.support.mcp_user import ROOT, observe, until
from tests.support.processes import eventually, free_port, stop

pytestmark = pytest.mark.conformance

DOCUMENT = "demo://resource/static/document/architecture.md"
TEMPLATE = "demo://resource/dynamic/text/{resourceId}"


@pytest.fixture(scope="module")
def everything(program, tmp_path_factory):
    home, port = tmp_path_factory.mktemp("everything"), free_port()
    command = program("server-everything", "--require", Path(__file__).with_name("loopback.cjs"))
    process = subprocess.Popen(
        [*command, "streamableHttp"],
        cwd=home,
        env={"HOME": str(home), "PORT": str(port)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        assert eventually(lambda: listening_on(port)) == [f"{socket.htonl(0x7F000001):08X}"]
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        stop(process)


def listening_on(port):
    tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
    return re.findall(rf": (\w+):{port:04X} 0+:0000 0A ", tables)


def timeless(value):
    """Its dynamic resources say when they were made."""
    return re.sub(r"\d+:\d\d:\d\d.{0,6}M", "TIME", repr(value))


async def lists(user):
    seen = {kind: await user.listed(kind) for kind in ("tools", "prompts", "resources", "resource_templates")}
    # It offers this one only to a client that can sample.
    assert "trigger-sampling-request" in seen["tools"]
    # A tool that runs only as a task cannot work here, and the modern revision has no `execution`.
    seen["tools"].pop("simulate-research-query", None)
    for tool in seen["tools"].values():
        tool.pop("execution", None)
    return seen


async def tools(user):
    calls = {
        "echo": {"message": "naïve 請求書"},
        "get-sum": {"a": 2, "b": 0.5},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "get-structured-content": {"location": "Chicago"},
        "get-tiny-image": {},
        "get-resource-links": {"count": 2},
        "get-resource-reference": {"resourceType": "Text", "resourceId": 1},
    }
    results = [await user.call(name, arguments) for name, arguments in calls.items()]
    assert not any(result["isError"] for result in results), results
    return timeless(results)


async def resources(user):
    return await user.read(DOCUMENT), timeless(await user.read(TEMPLATE.format(resourceId=3)))


async def prompts(user):
    return [
        await user.prompt("simple-prompt"),
        await user.prompt("args-prompt", {"city": "Bern"}),
        timeless(await user.prompt("resource-prompt", {"resourceType": "Text", "resourceId": "2"})),
    ]


async def completion(user):
    seen = [
        await user.complete("department", "S", prompt="completable-prompt"),
        await user.complete("name", "", prompt="completable-prompt", department="Sales"),
        await user.complete("resourceId", "4", template=TEMPLATE),
    ]
    assert all(each["completion"]["values"] for each in seen)
    return seen


async def progress(user):
    arguments = {"duration": 0.3, "steps": 3}
    result, steps = await user.call_with_progress("trigger-long-running-operation", arguments)
    await until(lambda: len(steps) == 3)
    return result, steps


async def questions(user):
    results = [
        await user.call("trigger-sampling-request", {"prompt": "the weather"}),
        await user.call("trigger-elicitation-request", {}),
    ]
    assert len(user.asked) == 2, results
    return results, user.asked


async def roots(user):
    """It asks for them outside the call's own stream."""
    result = await user.call("get-roots-list", {})
    assert ROOT in text_of(result)
    return result


async def subscriptions(user):
    def toggle():
        return user.call("toggle-subscriber-updates", {})

    async with user.watching(DOCUMENT):
        await user.provoke(toggle, lambda: user.notices("resources/updated"))
    return user.notices("resources/updated")[0]


async def logging(user):
    """It logs outside any call, at a random level."""
    await user.ask_for_logs()

    def simulated():
        return [notice for notice in user.notices("message") if "SessionId" in notice["data"]]

    await until(simulated, lambda: user.call("toggle-simulated-logging", {}))
    return "debug" in {notice["level"] for notice in simulated()}


EXPERIENCES = [lists, tools, resources, prompts, completion, progress, questions, roots, subscriptions]
# The modern revision has no place for a log message that belongs to no request.
CASES = [(era, experience) for era in ERAS for experience in EXPERIENCES] + [("legacy", logging)]


@pytest.fixture(scope="module")
def directly(everything):
    return cache(lambda experience: observe(experience, "legacy", everything))


@pytest.mark.parametrize(("era", "experience"), CASES)
@pytest.mark.parametrize("backend", ["everything", None], ids=["one_backend", "all_backends"])
def test_the_gateway_changes_nothing(directly, everything, new_tenant, backend, era, experience):
    expected = directly(experience)
    tenant = new_tenant({"everything": everything})
    prefix = "" if backend else "everything__"
    assert observe(experience, era, tenant.mcp_urls(backend), tenant.key(), prefix) == expected
