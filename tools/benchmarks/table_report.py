"""Turns table.py's measurements into lines of text."""

from collections.abc import Iterator
from typing import Any

from table_rows import AIM, COLD_LIMIT, OUR_MODES, PYTORCH_MODES, WARM_LIMIT, Row

# One row's results, by mode, without those that failed.
Runs = dict[str, dict[str, Any]]

# As in resnet50.py, the last two show what the updates did.
COMPARED_STEPS = 6


def describe(row: Row, mode: str, run: dict[str, Any]) -> str:
    label = f"{row.name:12} {mode:8}"
    if "error" in run:
        return f"{label} FAILED: {run['error']}"
    memory = ", ".join(f"{size / 2**20:.0f} {kind}" for kind, size in run["peak_bytes"].items())
    start = run["seconds_to_full_speed"] + (run["setup_seconds"] if mode == "compile" else 0)
    losses = run["losses"][:COMPARED_STEPS]
    return (
        f"{label}{run['seconds'] * 1e3:9.3f} ms  MiB: {memory}  full speed in {start:.1f} s  "
        f"loss {losses[0]:.4f} to {losses[-1]:.4f}"
    )


def disagreements(row: Row, runs: Runs) -> Iterator[str]:
    """Compares every mode's first losses with plain PyTorch's, or else with another mode's."""
    present = [mode for mode in PYTORCH_MODES + OUR_MODES if mode in runs]
    for mode in present:
        expected, actual = (runs[name]["losses"][:COMPARED_STEPS] for name in (present[0], mode))
        gaps = [abs(a - b) for a, b in zip(expected, actual, strict=False)]
        if not all(gap <= row.tolerance for gap in gaps):  # A NaN fails too.
            yield (
                f"{row.name}: the losses differ by more than {row.tolerance}\n"
                f"  {present[0]:8}{expected}\n  {mode:8}{actual}"
            )


def check(what: str, value: float, unit: str, bound: float, at_least: bool) -> str:
    met = value >= bound if at_least else value <= bound
    return (
        f"{what} {value:.2f}{unit} ({'>=' if at_least else '<='}{bound} {'ok' if met else 'SHORT'})"
    )


def verdict(row: Row, runs: Runs) -> str:
    """Our figures beside the required ones, as far as the modes that ran allow."""
    ours = runs.get("ours") or runs.get("cold")
    if ours is None:
        return f"{row.name}: no figures for oneflow"

    def speed_up(modes: list[str]) -> float:
        return float(min(runs[mode]["seconds"] for mode in modes) / ours["seconds"])

    speed, rest = [], []
    for least, modes in row.speed:
        if measured := [mode for mode in modes if mode in runs]:
            missing = "".join(f" (without {mode})" for mode in modes if mode not in runs)
            speed.append(check("/".join(measured) + missing, speed_up(measured), "x", least, True))
    if measured := [mode for mode in PYTORCH_MODES if mode in runs]:
        speed.append(f"best measured {speed_up(measured):.2f}x (aim {AIM})")
    for kind, size in runs["plain"]["peak_bytes"].items() if "plain" in runs else ():
        rest.append(check(kind, ours["peak_bytes"][kind] / size, "x", row.memory, False))
    # Without `cold`, nothing says what `ours` found in the cache.
    for mode, name, limit in (("cold", "cold", COLD_LIMIT), ("ours", "warm", WARM_LIMIT)):
        if mode in runs and "cold" in runs:
            rest.append(check(name, runs[mode]["seconds_to_full_speed"], " s", limit, False))
    lines = [", ".join(checks) for checks in (speed, rest) if checks]
    return f"\n{'':13}".join([f"{row.name:12} {ours['seconds'] * 1e3:.3f} ms", *lines])
