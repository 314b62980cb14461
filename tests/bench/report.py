"""Turns runs into a Markdown table and a verdict."""

import itertools
import re
import statistics
from collections import defaultdict
from pathlib import Path

from tests.bench.countersign import Countersign
from tests.bench.peers import Peer, Portkey
from tests.bench.rows import ROWS

DISTURBED = 0.1
KEPT_UNDER_POLICIES = 0.8


class Report:
    def __init__(self, gateways, rows):
        self.gateways, self.rows = gateways, rows
        self.runs = defaultdict(list)
        # A failure in any round voids the cell.
        self.failures = {}

    def add(self, gateway, row, run):
        self.runs[gateway.name, row.name].append(run)

    def fail(self, gateway, row, error):
        self.failures.setdefault((gateway.name, row.name), " ".join(str(error).split()))

    def markdown(self, versions, options):
        ours = [gateway for gateway in self.gateways if isinstance(gateway, Countersign)]
        peers = [gateway for gateway in self.gateways if isinstance(gateway, Peer)]
        pairs = [(one, peer) for one in ours for peer in peers]
        head = ["Work", "Connections", *(gateway.title for gateway in self.gateways)]
        head += [f"{one.title} ÷ {peer.title}" for one, peer in pairs]
        table = [head, ["---", *["---:"] * (len(head) - 1)]]
        for row in self.rows:
            cells = [self._cell(gateway, row) for gateway in self.gateways]
            ratios = [self._ratio(one, peer, row) for one, peer in pairs]
            ratio_cells = [f"{ratio:#.3g}".rstrip(".") if ratio else "n/a" for ratio in ratios]
            table.append([row.title, str(row.connections), *cells, *ratio_cells])
        notes = [
            f"Median (lowest to highest). Rounds: {options.rounds}, "
            f"of {options.seconds:g} s after {options.warmup:g} s of warm-up.",
            f"One core for each gateway: {_cpu_model()}.",
            *(
                f"Under policies, {gateway.title} keeps {kept:.0%} of its rate."
                for gateway, kept in self._kept()
            ),
            *(f"{version}." for version in versions if version),
            *(f"{gateway} failed {row}: {reason}" for (gateway, row), reason in self.failures.items()),
            *self._disturbance_notes(),
        ]
        return "\n".join([*(f"| {' | '.join(line)} |" for line in table), "", *(f"- {n}" for n in notes)])

    def problems(self):
        """Why the benchmark should exit non-zero. A peer's failure matters only where it voids a target."""
        peers = {gateway.name: gateway for gateway in self.gateways if isinstance(gateway, Peer)}
        for gateway, row in self.failures:
            if gateway not in peers:
                yield f"{gateway} failed {row}."
        for gateway, kept in self._kept():
            if kept < KEPT_UNDER_POLICIES:
                yield f"Under policies, {gateway.title} keeps only {kept:.1%} of its rate."
        if any(gateway.name == Countersign.name for gateway in self.gateways):
            for row, peer in itertools.product(self.rows, peers.values()):
                target = int(row.must_match_portkey) if isinstance(peer, Portkey) else row.lead
                if target and peer.serves(row):
                    yield from self._shortfall(row, peer, target)

    def _shortfall(self, row, peer, target):
        ratio = self._ratio(Countersign, peer, row)
        if ratio is None:
            yield f"Countersign could not be compared with {peer.title} on {row.name}."
        elif ratio < target:
            yield f"Countersign has {ratio:.3f} times {peer.title}'s rate on {row.name}, and needs {target}."

    def _kept(self):
        """Each round's two runs are next to each other in time, so they are compared round by round."""
        for gateway in self.gateways:
            plain, bound = (self._figures(gateway, ROWS[name]) for name in ("1k", "1k-policies"))
            if plain and bound:
                yield gateway, statistics.median(b / p for p, b in zip(plain, bound, strict=True))

    def _figures(self, gateway, row):
        key = gateway.name, row.name
        return [] if key in self.failures else [row.figure(run) for run in self.runs[key]]

    def _cell(self, gateway, row):
        if not (figures := self._figures(gateway, row)):
            return "failed" if gateway.serves(row) else "n/a"
        spread = f" ({number(min(figures))} to {number(max(figures))})" if len(figures) > 1 else ""
        return number(statistics.median(figures)) + spread

    def _ratio(self, gateway, peer, row):
        ours, theirs = self._figures(gateway, row), self._figures(peer, row)
        return statistics.median(ours) / statistics.median(theirs) if ours and theirs else None

    def _disturbance_notes(self):
        worst = max((run.disturbance for runs in self.runs.values() for run in runs), default=0)
        if worst > DISTURBED:
            yield f"**Not a quiet machine:** other programs took up to {worst:.0%} of the measured core."


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cpu_model():
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else "unknown CPU"
