"""Months of varied sessions, recorded through the journal's own entries while its clock is set back."""

import json
import math
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from gateway.journal import leases
from gateway.journal.arrivals import Begin
from gateway.journal.attempts import Result
from gateway.journal.batch import append
from gateway.journal.closing import Close
from gateway.journal.content import plain_piece
from gateway.journal.errors import JournalError
from gateway.journal.ids import new_id
from gateway.journal.settlements import Settle
from gateway.journal.sql import Sql
from gateway.journal.tool_calls import ToolIntent
from gateway.receipts.events import UNLINKED, CallFinished, Outcome, StopReason, ToolStarted
from gateway.refusals import Code, Refusal
from tests.support.journal import Recorder
from tests.support.provider import completion

AGENTS = ["support-bot", "code-review", "research", "billing", "triage", "translator", "sales", "on-call"]
MODELS = ["large", "fast", "reasoning", "small", "local"]
TOOLS = [
    f"shop__{verb}_{noun}" for verb in ("get", "list", "update") for noun in ("order", "customer", "stock")
]
DENIED_TOOL = "shop__delete_order"
# With the two events that open and close it, a session has a little over ten.
CALLS_IN_A_SESSION = [1, 1, 1, 2, 3, 5, 8, 13]


def record_history(tenant, sessions, days=90, subject=""):
    """The sessions end just before now. `subject` is that of one agent's key."""
    chance = random.Random(5)
    callers = [_Caller(tenant, agent, subject * (agent == "research"), chance) for agent in AGENTS]
    for caller in callers:
        caller.config_version = callers[-1].snapshot_version
    waves = min(sessions // 2, days * 24)
    # Traffic grows, and follows the working day.
    starts = [datetime.now(UTC) - timedelta(days=days * (waves - wave) / waves) for wave in range(waves)]
    weights = [
        (1 + wave / waves) * (1.3 + math.sin(start.hour / 3.82 - 2)) for wave, start in enumerate(starts)
    ]
    sizes = [0] * waves
    for wave in chance.choices(range(waves), weights, k=sessions):
        sizes[wave] += 1
    numbers = iter(range(1, sessions + 1))
    with _clock() as clock:
        for start, size in zip(starts, sizes, strict=True):
            clock.now = start
            chosen = chance.choices(callers, [1 / rank for rank in range(1, len(callers) + 1)], k=size)
            _record_together([caller.conversation(next(numbers)) for caller in chosen], clock)


@contextmanager
def _clock():
    clock = SimpleNamespace(
        now=None, time_ns=lambda: int(clock.now.timestamp() * 1e9) + time.time_ns() % 10**6
    )
    with patch.object(Sql, "begin", lambda *_: clock.now), patch("gateway.journal.ids.time", clock):
        yield clock


def _record_together(conversations, clock):
    lease = new_id()
    leases.renew(lease)
    while entries := [entry for conversation in conversations if (entry := next(conversation, None))]:
        for result in append(entries, lease):
            assert not isinstance(result, JournalError), repr(result)
        clock.now += timedelta(milliseconds=900)
    leases.Lease.objects.filter(id=lease).delete()


class _Caller(Recorder):
    def __init__(self, tenant, agent, subject, chance):
        super().__init__(tenant, agent, subject)
        self.chance, self.snapshot_version = chance, super().version()

    def version(self):
        return self.config_version

    def conversation(self, number):
        """Yields its entries. Each is committed before the next is made."""
        chance = self.chance
        calls = chance.choice(CALLS_IN_A_SESSION)
        name = None if calls == 1 else f"ticket-{number}"
        model = chance.choices(MODELS, [8, 6, 3, 2, 1])[0]
        messages = [{"role": "system", "content": "You help customers with their orders."}]
        for call in range(calls):
            if call % 3 == 1:
                begin = yield from self._tool_call(name, number)
            else:
                messages = [*messages, {"role": "user", "content": f"Where is order {number}-{call}?"}]
                begin = yield from self._model_call(name, model, messages)
        if name:
            yield Close(self.keys, begin.written[0].session_id, StopReason.REQUESTED)

    def _model_call(self, name, model, messages):
        yield (begin := Begin(self.keys, self.principal, name, self.intent(messages, model=model)))
        size = self.chance.lognormvariate(0, 0.6) / (1 + MODELS.index(model))
        usage = {"prompt_tokens": int(9000 * size), "completion_tokens": int(700 * size)}
        settle = self.settlement(begin, completion("It left the warehouse today.", usage=usage, model=model))
        settle.result.event.duration_ms = 200 + int(2200 * size)
        yield settle
        return begin

    def _tool_call(self, name, number):
        is_denied = self.chance.random() < 0.06
        tool = DENIED_TOOL if is_denied else self.chance.choice(TOOLS)
        event = ToolStarted(
            *UNLINKED, new_id(), 1, self.version(), self.principal.key_id, "tools/call", "shop", "", tool
        )
        intent = ToolIntent(event, {"arguments": plain_piece({"order": number})}, b"sent")
        if is_denied:
            intent.denial = Refusal(Code.POLICY_DENIED, 'The policy "no-deletes" does not allow this tool.')
        yield (begin := Begin(self.keys, self.principal, name, intent))
        if not is_denied:
            milliseconds = int(self.chance.lognormvariate(4.5, 0.7))
            finished = CallFinished(
                *UNLINKED, event.call, 1, Outcome.COMPLETED, None, duration_ms=milliseconds
            )
            result = plain_piece({"content": [{"type": "text", "text": json.dumps({"state": "sent"})}]})
            yield Settle(self.keys, self.principal, begin.written[0], Result(finished, {"result": result}))
        return begin
