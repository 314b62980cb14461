import os
import signal
import socket
import subprocess
import time
from contextlib import suppress


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, seconds=30):
    """Return the first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.03)
    return result


def stop(process, first_signal=signal.SIGTERM):
    """End a process that was started in a session of its own, and its children."""
    if process.poll() is None:
        process.send_signal(signal.SIGCONT)
        process.send_signal(first_signal)
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
