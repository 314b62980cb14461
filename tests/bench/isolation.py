"""Confines the benchmark, and all that it starts from then on, to a network with only loopback.

Portkey has no option to listen on one interface, and no peer has any business outside.
"""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

from tests.bench.errors import BenchError

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def confine_to_loopback():
    try:
        _enter_network_namespace()
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise BenchError(
            f"Peers run only inside a network namespace, and this system refused one ({error.strerror}). "
            "Allow unprivileged user namespaces, or leave the peers out with --only countersign."
        ) from None
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    if routes:
        raise BenchError(f"The new network namespace has routes beyond loopback: {routes}")


def _enter_network_namespace():
    user, group = os.geteuid(), os.getegid()
    # Anyone but root needs a user namespace to own the network one.
    flags = CLONE_NEWNET | (CLONE_NEWUSER if user else 0)
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
