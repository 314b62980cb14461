import pytest

from gateway.http.crossing import Scrubber
from tenants.snapshot import Backend


@pytest.mark.parametrize(
    ("url", "sent", "shown"),
    [
        ("http://gpu7.corp:8000/v1", rb"failed:\ngpu7.corp:8000", rb"failed:\n[redacted]"),
        ("http://gpu7.corp:8000/v1", b"http%3A%2F%2FGPU7.corp", b"http%3A%2F%2F[redacted]"),
        (
            "http://ollama:11434/v1",
            b"run ollama pull at http://ollama/",
            b"run ollama pull at http://[redacted]/",
        ),
        ("http://ollama:11434/v1", b"dial ollama:11434, key abcd", b"dial [redacted], key [redacted]"),
    ],
)
def test_an_error_loses_the_address_and_even_a_short_key_while_a_reply_keeps_them(url, sent, shown):
    scrubber = Scrubber(Backend("b", "openai", url, "abcd", False))
    assert (scrubber.error(sent), scrubber.reply(sent)) == (shown, sent)
