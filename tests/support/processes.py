import errno
import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import suppress

# Below the ports that the system hands out by itself, which it could take before a server binds them.
PORTS = range(10_000, 32_768)
_reservations = []


def free_port():
    """A port that no other test process takes while this one lives: the UDP port of that number says so."""
    while True:
        address = "127.0.0.1", secrets.choice(PORTS)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            socket.create_server(address).close()
        except OSError as error:
            reservation.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _reservations.append(reservation)
            return address[1]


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
