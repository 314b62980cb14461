"""An application on the official SDK's client, which answers every question and notes all that it hears.

What it sees through the gateway can be compared with what it sees directly, in either era.
"""

import asyncio
import warnings
from contextlib import asynccontextmanager

import mcp_types as types
from mcp import MCPDeprecationWarning, MCPError
from mcp.shared.subscriptions import event_to_notification

from tests.support.mcp_client import META, sdk_client

PATIENCE_SECONDS = 30
ROOT = "file:///projects/example"
# What belongs to one hop, or to one era, and so may differ.
PER_HOP = {"ttlMs", "cacheScope", "resultType", "progressToken", f"{META}serverInfo", f"{META}subscriptionId"}


def plain(value):
    """A model's JSON, without what may differ and without empty `_meta`."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: plain(item) for key, item in value.items() if key not in PER_HOP}
    return {key: item for key, item in kept.items() if item or key != "_meta"}


async def until(check, prod=None):
    """Wait for a true result, and repeat `prod` meanwhile."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not check():
            await (prod() if prod else asyncio.sleep(0.02))


class User:
    """`prefix` is what the endpoint puts before the server's own names of tools and prompts."""

    def __init__(self, era, prefix):
        self.era, self.prefix = era, prefix
        self.asked, self.heard = [], []

    @asynccontextmanager
    async def connected(self, urls, key):
        async with sdk_client(
            urls,
            key,
            self.era,
            elicitation_callback=self._elicit,
            sampling_callback=self._sample,
            list_roots_callback=self._list_roots,
            message_handler=self._hear,
            log_level="info",
            cache=None,
        ) as self.client:
            yield

    async def call(self, tool, arguments=None, **options):
        return plain(await self.client.call_tool(self.prefix + tool, arguments, **options))

    async def call_with_progress(self, tool, arguments):
        steps = []

        async def note(*step):
            steps.append(step)

        return await self.call(tool, arguments, progress_callback=note), steps

    async def prompt(self, name, arguments=None):
        return plain(await self.client.get_prompt(self.prefix + name, arguments))

    async def read(self, uri):
        return plain(await self.client.read_resource(uri))

    async def complete(self, name, value, *, prompt=None, template=None, **context):
        if prompt:
            about = types.PromptReference(type="ref/prompt", name=self.prefix + prompt)
        else:
            about = types.ResourceTemplateReference(type="ref/resource", uri=template)
        return plain(await self.client.complete(about, {"name": name, "value": value}, context or None))

    async def listed(self, kind):
        """Every page of "tools", "prompts", "resources" or "resource_templates", by unprefixed name."""
        items, cursor = {}, None
        while True:
            page = await getattr(self.client, f"list_{kind}")(cursor=cursor)
            for item in plain(getattr(page, kind)):
                name = item.pop("name")
                if kind in ("tools", "prompts"):
                    assert name.startswith(self.prefix)
                    name = name.removeprefix(self.prefix)
                assert name not in items
                items[name] = item
            if not (cursor := page.next_cursor):
                return items

    async def error_code(self, request):
        try:
            return await request
        except MCPError as error:
            return error.code

    async def ask_for_logs(self):
        """From level "info" up. A modern client says so in every request."""
        if self.era == "legacy":
            await self.client.set_logging_level("info")

    def notices(self, method):
        return [each.get("params", {}) for each in self.heard if each["method"] == f"notifications/{method}"]

    @asynccontextmanager
    async def watching(self, *uris):
        """Hear of changes to the lists and to these resources."""
        if self.era == "legacy":
            for uri in uris:
                await self.client.subscribe_resource(uri)
            yield
            for uri in uris:
                await self.client.unsubscribe_resource(uri)
            return
        lists = {f"{kind}_list_changed": True for kind in ("tools", "prompts", "resources")}
        async with self.client.listen(**lists, resource_subscriptions=uris) as subscription:
            reading = asyncio.create_task(self._read(subscription))
            yield
            reading.cancel()

    async def provoke(self, change, is_heard):
        """A legacy client cannot know when its GET stream has opened, so it repeats the change."""
        await change()
        await until(is_heard, change if self.era == "legacy" else None)

    async def _read(self, subscription):
        async for event in subscription:
            await self._hear(event_to_notification(event, {}))

    async def _hear(self, message):
        assert not isinstance(message, Exception), message
        self.heard.append(plain(message))

    async def _elicit(self, context, params):
        self.asked.append(plain(params))
        return types.ElicitResult(action="accept", content={"name": "someone", "username": "someone"})

    async def _sample(self, context, params):
        self.asked.append(plain(params))
        answer = types.TextContent(type="text", text=f"About: {params.messages[0].content.text}")
        return types.CreateMessageResult(role="assistant", model="m", content=answer)

    async def _list_roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=ROOT, name="example")])


def observe(experience, era, urls, key=None, prefix=""):
    """What an async function of a User returns, on a new connection."""

    async def run():
        user = User(era, prefix)
        async with asyncio.timeout(2 * PATIENCE_SECONDS), user.connected(urls, key):
            return await experience(user)

    with warnings.catch_warnings(category=MCPDeprecationWarning, action="ignore"):
        return asyncio.run(run())
