import base64
import hashlib
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from controlplane import verify_command
from gateway.receipts import dsse
from gateway.receipts.receipt import PAYLOAD_TYPE
from gateway.receipts.verify import Invalid, load_keys, verify
from tenants.actions.tenants import create_tenant
from tenants.roles import COMMAND_LINE
from tests.support.journal import evidence_of, keys_of

pytestmark = pytest.mark.django_db


@pytest.fixture
def evidence(recorder):
    recorder.call("audit", [{"role": "user", "content": "Refund 40 €"}])
    return evidence_of(recorder.call("audit", [{"role": "user", "content": "Refund 900 €"}]))


@pytest.fixture
def run(tmp_path, capsys):
    def run(bundle, keys, *options):
        (tmp_path / "bundle").write_bytes(
            bundle if isinstance(bundle, bytes) else json.dumps(bundle).encode()
        )
        (tmp_path / "keys").write_bytes(keys)
        status = verify_command.run([str(tmp_path / "bundle"), "--keys", str(tmp_path / "keys"), *options])
        return status, "".join(capsys.readouterr())

    return run


def change_event(bundle, position, old, new):
    assert old in bundle["events"][position]
    bundle["events"][position] = bundle["events"][position].replace(old, new)


def change_and_relink(bundle):
    change_event(bundle, 2, "74000", "1")
    for seq in range(3, len(bundle["events"])):
        previous = hashlib.sha256(bundle["events"][seq - 1].encode()).hexdigest()
        change_event(bundle, seq, json.loads(bundle["events"][seq])["prev"], previous)


def change_payload(bundle):
    payload = base64.b64decode(bundle["receipt"]["payload"]).replace(b"148000", b"148001")
    bundle["receipt"]["payload"] = base64.b64encode(payload).decode()


def swap_content(bundle):
    (first, one), (second, other), *_ = bundle["content"].items()
    bundle["content"] |= {first: other, second: one}


def add_content(bundle):
    digest = hashlib.sha256(bytes(16) + hashlib.sha256(b"1").digest()).hexdigest()
    bundle["content"][digest] = {"salt": "00" * 16, "text": "1"}


TAMPERINGS = {
    "a changed byte": (lambda b: change_event(b, 2, "74000", "74001"), "event_changed", "Event 2"),
    "a changed first event": (lambda b: change_event(b, 0, "bot", "bob"), "event_changed", "Event 0"),
    "a changed last event": (lambda b: change_event(b, 5, "requested", "idle"), "event_changed", "Event 5"),
    "added white space": (lambda b: change_event(b, 1, ",", ", "), "event_changed", "Event 1"),
    "a relinked chain": (change_and_relink, "event_changed", "Event 5"),
    "a dropped event": (lambda b: b["events"].pop(3), "event_missing", "Event 3"),
    "a dropped first event": (lambda b: b["events"].pop(0), "event_missing", "Event 0"),
    "a dropped last event": (lambda b: b["events"].pop(), "event_missing", "Event 5"),
    "no events": (lambda b: b["events"].clear(), "event_missing", "has 0"),
    "a repeated event": (lambda b: b["events"].insert(2, b["events"][2]), "event_added", "position 2"),
    "an appended event": (lambda b: b["events"].append("{}"), "event_added", "position 6"),
    "reordered events": (lambda b: b["events"].insert(1, b["events"].pop(2)), "events_reordered", "event 1"),
    "swapped content": (swap_content, "content_mismatch", "swapped"),
    "added content": (add_content, "content_mismatch", "No event names"),
    "a changed total": (change_payload, "bad_signature", "changed"),
    "no signature": (lambda b: b["receipt"]["signatures"].clear(), "malformed", "signatures"),
    "another type": (lambda b: b["receipt"].update(payloadType="text/plain"), "malformed", "payloadType"),
    "the events taken out": (lambda b: b.pop("events"), "malformed", "events"),
}


@pytest.mark.parametrize(("tamper", "reason", "detail"), TAMPERINGS.values(), ids=TAMPERINGS)
def test_tampering_is_rejected_with_its_reason(evidence, run, tamper, reason, detail):
    tamper(evidence.bundle)
    status, output = run(evidence.bundle, evidence.keys, "--json")
    verdict = json.loads(output)
    assert (status, verdict["valid"], verdict["reason"]) == (1, False, reason)
    assert detail in verdict["message"]


def test_a_wrong_key_is_rejected_even_under_the_right_key_id(evidence, run):
    other = json.loads(keys_of(create_tenant(COMMAND_LINE, slug="other").pk))
    status, output = run(evidence.raw, json.dumps(other).encode())
    assert (status, "unknown_key" in output) == (1, True)
    other["keys"][0]["kid"] = evidence.bundle["receipt"]["signatures"][0]["keyid"]
    status, output = run(evidence.raw, json.dumps(other).encode())
    assert (status, "bad_signature" in output) == (1, True)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [(b"148000", b"1", "totals_mismatch"), (b'"version":1', b'"version":2', "unsupported_version")],
)
def test_a_properly_signed_receipt_must_still_match_its_events(evidence, recorder, run, old, new, reason):
    payload = base64.b64decode(evidence.bundle["receipt"]["payload"]).replace(old, new)
    signature = dsse.sign(PAYLOAD_TYPE, payload, recorder.keys.receipt_seed)
    evidence.bundle["receipt"] = dsse.envelope(PAYLOAD_TYPE, payload, recorder.keys.receipt_kid, signature)
    assert json.loads(run(evidence.bundle, evidence.keys, "--json")[1])["reason"] == reason


def test_a_repeated_key_cannot_hide_a_second_list_of_events(evidence, run):
    status, output = run(b'{"events":["forged"],' + evidence.raw[1:], evidence.keys)
    assert (status, "duplicate key" in output) == (1, True)


def test_no_changed_byte_changes_what_is_verified(evidence):
    keys = load_keys(evidence.keys)

    @settings(max_examples=1500, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, len(evidence.raw) - 1), st.integers(0, 255))
    def check(position, byte):
        changed = evidence.raw[:position] + bytes([byte]) + evidence.raw[position + 1 :]
        try:
            verified = verify(changed, keys)
        except Invalid:
            return
        after = json.loads(changed)
        assert (verified.receipt, after["events"]) == (evidence.receipt, evidence.bundle["events"])
        for digest, piece in after.get("content", {}).items():
            assert piece["text"] == evidence.bundle["content"][digest]["text"]

    check()


def test_a_third_party_dsse_library_accepts_the_receipt_and_not_a_changed_one(evidence):
    (jwk,) = json.loads(evidence.keys)["keys"]
    key = SSlibKey(
        jwk["kid"], "ed25519", "ed25519", {"public": base64.urlsafe_b64decode(jwk["x"] + "=").hex()}
    )
    envelope = Envelope.from_dict(evidence.bundle["receipt"])
    assert envelope.verify([key], threshold=1) == {jwk["kid"]: key}
    envelope.payload += b" "
    with pytest.raises(VerificationError):
        envelope.verify([key], threshold=1)


def test_the_documented_formulas_hold(evidence):
    texts = evidence.bundle["events"]
    hashes = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    assert [(event["seq"], event["prev"]) for event in evidence.events] == list(
        enumerate([None, *hashes[:-1]])
    )
    assert (evidence.receipt.chain.events, evidence.receipt.chain.head) == (6, hashes[-1])
    assert len(evidence.bundle["content"]) == 4
    for digest, piece in evidence.bundle["content"].items():
        inner = hashlib.sha256(piece["text"].encode()).digest()
        assert hashlib.sha256(bytes.fromhex(piece["salt"]) + inner).hexdigest() == digest


def test_withheld_content_a_resaved_file_and_a_lone_receipt_verify_and_say_what_was_checked(evidence, run):
    evidence.bundle["content"].popitem()
    resaved = b"\xef\xbb\xbf" + json.dumps(evidence.bundle, indent=2).replace("\n", "\r\n").encode()
    for document, checked in (
        (resaved, "3 pieces of content (1 withheld)"),
        (evidence.bundle["receipt"], "signature only"),
    ):
        status, output = run(document, evidence.keys)
        assert (status, checked in output) == (0, True)


def test_an_incomplete_receipt_exits_3(recorder, run):
    evidence = evidence_of(recorder.lose(recorder.admit(None)))
    status, output = run(evidence.raw, evidence.keys)
    assert (status, "INCOMPLETE" in output) == (3, True)


@pytest.mark.parametrize(
    "keys", [b"", b"[]", b'{"keys": []}', b'{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": 1}]}']
)
def test_unusable_keys_are_a_wrong_call(evidence, run, keys):
    assert run(evidence.raw, keys)[0] == 2


def test_verify_loads_no_django_and_creates_nothing(tmp_path):
    program = (
        "import atexit, sys; atexit.register(lambda: print('django' in sys.modules));"
        "from controlplane.cli import main; main()"
    )
    arguments = [sys.executable, "-c", program, "verify", "missing.json", "--keys", "missing.json"]
    done = subprocess.run(
        arguments, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, "missing.json" in done.stderr) == (2, "False\n", True)
    assert list(tmp_path.iterdir()) == []
