import pytest

from tests.support.installs import INSTALLS, from_npm
from tests.support.missing import skip_missing
from tests.support.services import NotInstalled

# Both programs take a range of the SDK, which is their client and their server.
VERSIONS = {"conformance": "0.1.16", "server-everything": "2026.8.31", "sdk": "1.32.3"}
FOLDER = INSTALLS / "-".join(["mcp", *VERSIONS.values()])


@pytest.fixture(scope="session")
def program():
    """Gives the command that runs one of the protocol's own programs, after Node's options."""
    packages = [f"@modelcontextprotocol/{name}@{version}" for name, version in VERSIONS.items()]
    try:
        node = from_npm(FOLDER, *packages)
    except NotInstalled as missing:
        skip_missing(str(missing))
    scope = FOLDER / "node_modules/@modelcontextprotocol"
    return lambda name, *options: [node, *options, scope / name / "dist/index.js"]
