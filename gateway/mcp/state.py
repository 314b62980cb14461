"""What one worker holds for MCP."""

from gateway.mcp.catalogue.catalogue import Catalogue
from gateway.mcp.credentials.supply import Credentials
from gateway.mcp.lookout import Lookout
from gateway.mcp.mailbox import Mailbox
from gateway.mcp.seats import Seats
from gateway.mcp.sessions import Sessions
from gateway.mcp.upstream.links import Links
from gateway.recent import Recent


class McpState:
    def __init__(self) -> None:
        self.credentials = Credentials()
        self.links = Links(self.credentials)
        self.catalogue = Catalogue(self.links)
        self.sessions = Sessions()
        # The sessions whose first call here has waited for their stream.
        self.awaited: Recent[str, bool] = Recent(1024**2)
        self.mailbox = Mailbox()
        self.lookout = Lookout()
        self.seats = Seats()

    async def stop(self) -> None:
        await self.mailbox.stop()
        await self.catalogue.stop()
        await self.links.stop()
        await self.credentials.stop()
