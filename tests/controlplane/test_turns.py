import asyncio

from controlplane.serving import turns


def overlap_of_three_requests():
    running, most = 0, 0

    async def application(scope, receive, send):
        nonlocal running, most
        running += 1
        most = max(most, running)
        for _ in range(20):
            await asyncio.sleep(0)
        running -= 1

    async def serve():
        in_turn = turns.taking_turns(application)
        await asyncio.gather(*(in_turn({}, None, None) for _ in range(3)))

    asyncio.run(serve())
    return most


def test_requests_take_turns_unless_one_lingers(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 60)
    assert overlap_of_three_requests() == 1
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    assert overlap_of_three_requests() == 3
