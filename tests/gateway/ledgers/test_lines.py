"""The waiting line, with the test in the writer's place."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gateway.journal.errors import Held
from gateway.ledgers.lines import Lines

EXCHANGE = SimpleNamespace(until_client_leaves=nullcontext)


@pytest.mark.parametrize(("admitted", "newcomer_waits"), [(1, True), (2, False)])
def test_newcomers_join_a_line_only_until_it_moves_freely(admitted, newcomer_waits):
    async def main():
        asked = asyncio.Queue()

        async def commit_or_retract(begin):
            asked.put_nowait((begin.name, answer := asyncio.Future()))
            return await answer

        def arrive(name):
            demand = SimpleNamespace(accounts=[SimpleNamespace(key="cap")])
            begin = SimpleNamespace(name=name, demand=demand, may_wait=True)
            return asyncio.create_task(lines.admit(begin, EXCHANGE))

        lines = Lines(SimpleNamespace(commit_or_retract=commit_or_retract))
        calls = [arrive(0)]
        for _ in range(2):
            (await asked.get())[1].set_exception(Held("cap"))
        calls += [arrive(number) for number in range(1, 4)]
        for number in range(admitted):
            name, answer = await asked.get()
            assert name == number
            answer.set_result("placed")
        await asked.get()
        calls.append(arrive("newcomer"))
        await asyncio.sleep(0)
        assert asked.empty() == newcomer_waits

    asyncio.run(main())
