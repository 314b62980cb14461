import asyncio
import threading

from gateway.threads import SharedRead


def test_those_who_ask_during_a_query_share_the_next_one():
    queries, began, go_on = [], threading.Event(), threading.Event()

    def query(keys):
        queries.append(set(keys))
        began.set()
        go_on.wait(30)
        return len(queries)

    async def main():
        shared = SharedRead(query)
        first = asyncio.create_task(shared.including(["early"]))
        await asyncio.to_thread(began.wait, 30)
        leaver, *late = [asyncio.create_task(shared.including([number])) for number in range(100)]
        await asyncio.sleep(0)
        leaver.cancel()
        go_on.set()
        return await asyncio.gather(first, *late)

    assert asyncio.run(main()) == [1] + [2] * 99
    assert queries == [{"early"}, set(range(100))]
