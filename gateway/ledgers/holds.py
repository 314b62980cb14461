"""A running attempt's hold, as its worker sees it."""

from gateway.journal.attempts import Intent
from gateway.journal.batch import Placed
from gateway.journal.settlements import RaiseHold
from gateway.journal.tool_calls import ToolIntent
from gateway.journal.writer import Writer
from gateway.refusals import Refusal
from tenants.snapshot import EvidenceKeys


class Hold:
    __slots__ = ("_demand", "_keys", "_started", "_writer", "output_tokens", "placed")

    def __init__(
        self, writer: Writer, keys: EvidenceKeys, placed: Placed, intent: Intent | ToolIntent
    ) -> None:
        self._writer, self._keys, self.placed = writer, keys, placed
        if isinstance(intent, ToolIntent):
            return  # it is held at its exact cost, and never needs more
        # Not the intent itself, which refers to its attempt: a cycle keeps every body until a collection.
        self._started, self._demand = intent.event, intent.demand
        self.output_tokens = intent.event.hold.output_tokens

    @property
    def binds(self) -> bool:
        """Whether an enforced budget counts on the output staying within it."""
        demand = self._demand
        return demand is not None and any(
            account.pays_for_output and account.policy.enforces for account in demand.accounts
        )

    async def extend(self, seen: int) -> None:
        """Hold more than `seen` output tokens, or raise the Refusal of the budget that has no more."""
        assert self._demand
        entry = RaiseHold(self._keys, self.placed, self._started, self._demand, seen)
        await self._writer.commit(entry)
        if isinstance(entry.answer, Refusal):
            raise entry.answer
        assert entry.answer
        self.output_tokens = entry.answer.output_tokens
