"""The rows of the printed table."""

from dataclasses import dataclass

HEADER = "| Workload | Ours | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    """One comparison. `failed` marks a missed target, a wrong answer or a peer's crash."""

    workload: str
    ours: str
    peer: str
    ratio: str = ""
    target: str = ""
    met: str = ""
    failed: bool = False

    def __str__(self) -> str:
        cells = (self.workload, self.ours, self.peer, self.ratio, self.target, self.met)
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def judged(workload: str, ours: str, peer: str, ratio: float, target: float | None) -> Row:
    """Make the row for a ratio that should be at least `target`."""
    if target is None:
        return Row(workload, ours, peer, times(ratio))
    met = ratio >= target
    return Row(workload, ours, peer, times(ratio), times(target), "yes" if met else "no", not met)


def times(ratio: float) -> str:
    return f"{_rounded(ratio)}x" if ratio >= 1 else f"1/{_rounded(1 / ratio)}"


def duration(seconds: float) -> str:
    return f"{_rounded(seconds)} s" if seconds >= 1 else f"{_rounded(1000 * seconds)} ms"


def size(n_bytes: float) -> str:
    return f"{_rounded(n_bytes / 1e6)} MB"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
