"""Which core runs what, and who used the gateway's."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

AVAILABLE = sorted(os.sched_getaffinity(0))
# Neighbouring numbers are the likeliest to be two threads of one physical core.
LOAD_CORE, GATEWAY_CORE = AVAILABLE[0], AVAILABLE[-1]
TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")


@contextmanager
def pinned(core):
    """Processes started inside inherit the core, and keep it."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def gateway_cpu_seconds():
    """The CPU time of all that the benchmark has started on the gateway's core."""
    total = 0
    for pid in _descendants(os.getpid()):
        with suppress(OSError):
            if os.sched_getaffinity(pid) == {GATEWAY_CORE}:
                process_clock = (~pid << 3) | 2  # clock_getcpuclockid(3), which is finer than /proc's ticks
                ended_children = sum(map(int, _stat(pid)[13:15])) * TICK_SECONDS
                total += time.clock_gettime(process_clock) + ended_children
    return total


def gateway_core_busy_seconds():
    """The time that any program, or the hypervisor, has had the gateway's core."""
    lines = Path("/proc/stat").read_text().splitlines()
    fields = next(line for line in lines if line.startswith(f"cpu{GATEWAY_CORE} ")).split()
    user, nice, system, _idle, _iowait, _irq, _softirq, steal = map(int, fields[1:9])
    return (user + nice + system + steal) * TICK_SECONDS


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _descendants(root):
    children = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            children.setdefault(int(_stat(pid)[1]), []).append(pid)
    family = [root]
    for pid in family:
        family += children.get(pid, [])
    return family[1:]
