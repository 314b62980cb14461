"""The dialects that the gateway speaks, by the name that events give them."""

from gateway.llm.chat.dialect import ChatDialect
from gateway.llm.codec import Dialect

CHAT: Dialect = ChatDialect()

DIALECTS = {dialect.name: dialect for dialect in [CHAT]}
