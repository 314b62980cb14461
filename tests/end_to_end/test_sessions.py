import json

import pytest

from gateway.journal.ids import NO_SESSION
from tests.support.provider import PROVIDER_KEY, chunk, ending, streaming
from tests.support.server import standard_config

SECRET = "sk-proj-" + "a1B2" * 10


def test_a_name_belongs_to_one_principal(server, install, agent, provider, name):
    install.apply(standard_config(provider.url, "rival"))
    strangers = [
        server.agent(install.agent_key(agent="other-bot")),
        server.agent(install.agent_key("--subject", "customer-7")),
        server.agent(install.agent_key(tenant="rival"), "rival"),
    ]
    mine = agent.chat(session=name).headers["x-countersign-session-id"]
    for stranger in strangers:
        missing = stranger.close("no-such-session")
        for reference in (name, mine):
            for reply in (stranger.close(reference), stranger.http.get(f"/v1/sessions/{reference}/bundle")):
                assert (reply.status_code, reply.content) == (404, missing.content)
        assert stranger.chat(session=name).headers["x-countersign-session-id"] != mine
    assert b"customer-7" not in strangers[1].evidence(name).raw
    assert agent.evidence(name).receipt.model_calls == 1

    wrong_tenant, no_tenant = (server.agent(agent.key, tenant).chat() for tenant in ("rival", "absent"))
    assert (wrong_tenant.status_code, wrong_tenant.content) == (401, no_tenant.content)


def test_every_reply_after_authentication_names_its_session(agent, name):
    first = agent.chat(headers={"X-PV-Session": name})
    session = first.headers["x-countersign-session-id"]
    later = [
        agent.chat(session=name, model="nope"),
        agent.http.get(f"/v1/sessions/{name}/bundle"),
        agent.close(session),
    ]
    assert [reply.status_code for reply in later] == [404, 409, 200]
    for reply in (first, *later):
        assert (reply.headers["x-countersign-session"], reply.headers["x-countersign-session-id"]) == (
            name,
            session,
        )
    assert agent.http.get("/v1/models").headers["x-countersign-session-id"] == NO_SESSION


def test_a_bundle_has_content_only_for_a_key_with_that_scope(server, install, agent, name):
    agent.chat(session=name)
    assert "Hello there." in agent.evidence(name).raw.decode()
    assert "content" not in server.agent(install.agent_key()).evidence(name).bundle


def test_credentials_reach_the_model_but_are_never_stored(agent, install, provider, name):
    provider.will(streaming(chunk(f"Use {SECRET[:20]}"), chunk(SECRET[20:]), ending()))
    prompt = [{"role": "user", "content": f"Keys:\n{SECRET} and {agent.key} and {PROVIDER_KEY}"}]
    assert SECRET[20:] in agent.chat(session=name, messages=prompt, stream=True).text
    agent.chat(session=name, messages=prompt, model=SECRET)
    assert provider.received[0].json["messages"] == prompt
    evidence = agent.evidence(name)
    (stored,) = evidence.messages(evidence.events[1])
    assert (
        stored["content"]
        == "Keys:\n[redacted:api_key] and [redacted:countersign_key] and [redacted:backend_key]"
    )
    files = b"".join(path.read_bytes() for path in (install.folder / "data").glob("countersign.sqlite3*"))
    assert b"[redacted:api_key]" in files
    assert [secret for secret in (SECRET, agent.key, PROVIDER_KEY) if secret.encode() in files] == []


def test_a_resent_history_is_stored_once(agent, name):
    messages = []
    for turn in range(40):
        messages += [{"role": "user", "content": f"{turn} " + "x" * 2000}]
        agent.chat(session=name, messages=messages)
        messages += [{"role": "assistant", "content": f"Answer {turn}"}]
    evidence = agent.evidence(name)
    assert evidence.messages(evidence.of_type("call.started")[-1]) == messages[:-1]
    assert max(len(event["content"]["messages"]) for event in evidence.of_type("call.started")) == 2
    assert len(evidence.raw) < len(json.dumps(messages)) + 40 * 2500


@pytest.mark.parametrize(
    ("tampering", "next_call"),
    [
        ("UPDATE gateway_event SET text = replace(text, '74000', '1') WHERE session_id = '{}'", 200),
        ("UPDATE gateway_session SET event_count = 1 WHERE id = '{}'", 409),
    ],
    ids=["an event", "the head"],
)
def test_altered_evidence_quarantines_the_session(server, agent, install, name, tampering, next_call):
    session = agent.chat(session=name).headers["x-countersign-session-id"]
    install.sql(tampering.format(session))
    assert agent.chat(session=name).status_code == next_call
    for reply in (agent.close(name), agent.http.get(f"/v1/sessions/{name}/bundle"), agent.chat(session=name)):
        assert (reply.status_code, reply.json()["error"]["code"]) == (409, "session_quarantined")
    assert install.sql(f"SELECT 1 FROM gateway_receipt WHERE session_id = '{session}'") == []
    assert f"Session {session} of tenant acme is quarantined" in server.log


def test_a_saved_change_binds_the_next_call(server, install, provider):
    config = standard_config(provider.url, "changing")
    install.apply(config)
    agent = server.agent(install.agent_key(tenant="changing"), "changing")
    assert agent.chat(model="new").status_code == 404
    config["models"][0] |= {"name": "new", "targets": [{"backend": "provider", "model": "m2"}]}
    install.apply(config, "--prune")
    reply = agent.chat(model="new")
    assert provider.received[0].json["model"] == "m2"
    ((version,),) = install.sql("SELECT config_version FROM tenants_tenant WHERE slug = 'changing'")
    assert agent.evidence(reply).events[1]["config_version"] == version
    assert agent.chat(model="m").status_code == 404


def test_a_one_shots_name_sent_back_names_a_session_that_can_be_closed(agent):
    echoed = agent.chat().headers["x-countersign-session"]
    named = agent.chat(session=echoed).headers["x-countersign-session-id"]
    assert agent.evidence(echoed).receipt.session == named != echoed


def test_a_one_shots_long_history_is_kept_whole_and_redacted(agent):
    messages = [{"role": "user", "content": SECRET if number == 3 else str(number)} for number in range(50)]
    evidence = agent.evidence(agent.chat(messages=messages))
    messages[3]["content"] = "[redacted:api_key]"
    assert evidence.messages(evidence.events[1]) == messages
    assert len(evidence.bundle["content"]) < 15
