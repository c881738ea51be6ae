"""Interleaved measurement, and Markdown tables of medians with their ranges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from time import process_time


def require(condition: object, message: str) -> None:
    """Fail the benchmark unless `condition` is true, also under `python -O`."""
    if not condition:
        raise AssertionError(message)


def run_interleaved[Key, Result](
    sides: Mapping[Key, Callable[[], Result]], rounds: int
) -> dict[Key, list[Result]]:
    """Call every side once per round, so that load on the machine affects all sides alike."""
    results: dict[Key, list[Result]] = {key: [] for key in sides}
    for _ in range(rounds):
        for key, measure in sides.items():
            results[key].append(measure())
    return results


def measure_cpu_s(call: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the CPU time of one call, summed over all threads of this process."""
    start_s = process_time()
    for _ in range(repeat_count):
        call()
    return (process_time() - start_s) / repeat_count


def compute_ratios(numerators: Iterable[float], denominators: Iterable[float]) -> list[float]:
    """Return the ratio within each round."""
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def format_spread(values: Iterable[float], scale: float = 1) -> str:
    """Format `values` times `scale` as "median (minimum to maximum)"."""
    scaled = sorted(value * scale for value in values)
    text = _format_number(median(scaled))
    if len(scaled) > 1:
        text += f" ({_format_number(scaled[0])} to {_format_number(scaled[-1])})"
    return text


def format_target(
    values: Sequence[float], *, minimum: float | None = None, maximum: float | None = None
) -> str:
    """Say whether the median of `values` meets the one bound that is given."""
    if maximum is None:
        is_met = median(values) >= minimum
        bound = f"{minimum:g} or more"
    else:
        is_met = median(values) <= maximum
        bound = f"{maximum:g} or less"
    return f"{'met' if is_met else '**missed**'}: {bound}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
