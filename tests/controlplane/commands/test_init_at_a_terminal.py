import os
import pty
import select
import signal
import subprocess

import pytest


@pytest.fixture
def terminal(install):
    """`countersign init` on a terminal, with its stdout piped."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [install.programs / "countersign", "init"],
        env=install.environment,
        stdin=theirs,
        stderr=theirs,
        stdout=subprocess.PIPE,
        text=True,
        # Or the prompt for the key would go to the terminal that runs the tests.
        start_new_session=True,
    ) as process:
        yield Terminal(process, ours)
        process.kill()
    os.close(ours)
    os.close(theirs)


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self.descriptor, self.screen = process, descriptor, b""

    def wait_for(self, text):
        start = len(self.screen)
        while text.encode() not in self.screen[start:]:
            assert select.select([self.descriptor], [], [], 60)[0], self.screen
            self.screen += os.read(self.descriptor, 4096)

    def answer(self, prompt, reply):
        self.wait_for(prompt)
        os.write(self.descriptor, f"{reply}\n".encode())


def test_it_asks_again_after_a_slip_and_never_shows_the_key(terminal, install, model_server):
    terminal.answer("tenant [main]: ", "")
    terminal.answer("Which provider: ", "azur")
    terminal.answer('Did you mean "azure"?\r\nWhich provider: ', "Azure")
    terminal.answer("URL: ", model_server.url)
    terminal.answer("(not shown): ", "typed-secret")
    terminal.answer("first: ", "my-deployment")
    terminal.answer("address: ", "owner@example.com")
    terminal.wait_for("Created tenant main")
    out, _ = terminal.process.communicate(timeout=60)

    assert terminal.process.returncode == 0
    assert out.startswith("Base URL:")
    assert "typed-secret" not in terminal.screen.decode() + out
    assert install.run("doctor").returncode == 0
    assert model_server.requests == [("/v1/models", "Bearer typed-secret")]


def test_an_interruption_ends_it_quietly(terminal):
    terminal.wait_for("tenant [main]: ")
    terminal.process.send_signal(signal.SIGINT)
    # Python sees a signal that lands just before it blocks on a read only once that read returns.
    os.write(terminal.descriptor, b"\n")
    terminal.wait_for("Interrupted.")
    assert terminal.process.wait(60) == 130
    assert b"Traceback" not in terminal.screen
