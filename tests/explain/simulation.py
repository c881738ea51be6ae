"""Seeded traffic with 30 candidate fields, and faults whose true cause is known."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi import Baseline
from stream_psi.explain.analysis import DriftTarget, WindowAnalyzer
from stream_psi.explain.table_sampler import TableSampler
from stream_psi.tables import open_dataframe

DAY_MS = 86_400_000
START_MS = 1_799_107_200_000  # 2027-01-05T00:00:00Z, the start of the window.
LOCALIZED_FAULTS = ("null", "shift", "unit", "rollout", "mix", "customer")
GLOBAL_FAULTS = ("null_everywhere", "shift_everywhere", "ramp_everywhere")

_REGIONS = np.array(["north", "south", "east", "west", "islands"])
_REGION_SHARES = [0.3, 0.25, 0.2, 0.15, 0.1]
_REGION_EFFECTS = np.array([0.0, 0.3, -0.3, 0.1, -1.8])


@dataclass
class Scenario:
    """Events from the day before the window to its end, and the expected finding."""

    columns: dict
    onset_ms: int
    field: str | None = None
    value: str | None = None


def make_scenario(fault, seed, row_count=8000):
    """Return traffic in which `fault`, or None, changes `income` at a random time of the window."""
    generator = np.random.default_rng(seed)
    times_ms = np.sort(generator.integers(START_MS - DAY_MS, START_MS + DAY_MS, row_count))
    onset_ms = START_MS + int(generator.uniform(0.05, 0.6) * DAY_MS)
    is_after = times_ms >= onset_ms

    def draw(probability):
        return generator.random(row_count) < probability

    region = generator.choice(len(_REGIONS), row_count, p=_REGION_SHARES)
    if fault == "mix":
        region[is_after & draw(0.4)] = 4
    version = generator.choice(["7.0", "7.1", "7.2"], row_count, p=[0.3, 0.4, 0.3])
    if fault == "rollout":
        version[(version == "7.2") & ~is_after] = "7.1"
    customer = generator.integers(0, 3000, row_count)
    age = generator.normal(size=row_count)
    income = _REGION_EFFECTS[region] + 0.5 * age + generator.normal(size=row_count)

    is_affected = is_after & (version == "7.2")
    match fault:
        case "null" | "rollout":
            income[is_affected & draw(generator.uniform(0.4, 1))] = np.nan
        case "shift":
            income[is_affected] += generator.uniform(1.5, 3)
        case "unit":
            income[is_affected] *= 60
        case "customer":
            is_flood = is_after & draw(0.35)
            customer[is_flood] = 7
            income[is_flood] = generator.normal(1.5, 0.3, is_flood.sum())
        case "null_everywhere":
            income[is_after & draw(generator.uniform(0.1, 0.5))] = np.nan
        case "shift_everywhere":
            income[is_after] += generator.uniform(0.6, 1.5)
        case "ramp_everywhere":
            income += 2 * is_after * (times_ms - onset_ms) / (START_MS + DAY_MS - onset_ms)

    columns = {
        "time": times_ms.astype("datetime64[ms]"),
        "income": income,
        "app_version": version,
        "region": _REGIONS[region],
        "customer_id": np.char.add("c", customer.astype(str)),
        "age": age,
        # Fields that correlate with a cause: a superset, a subset and noisy copies.
        "platform": np.where((version == "7.2") | draw(0.3), "android", "ios"),
        "beta": (version == "7.2") & draw(0.6),
        "sdk": np.where(draw(0.9), version, generator.permutation(version)),
        "language": np.where(draw(0.85), region, generator.permutation(region)),
        # Fields that are computed from the feature, or that only follow time.
        "score": np.nan_to_num(income, nan=-3) + generator.normal(size=row_count),
        "is_high_earner": income > 1,
        "sequence": np.arange(row_count),
        "hour": times_ms // 3_600_000 % 24,
        # A harmless release at the same time as the fault.
        "experiment": np.where(is_after & draw(0.5), "b", "a"),
    }
    for index in range(11):
        columns[f"category_{index}"] = generator.integers(0, 2 + 3 * index, row_count)
    for index in range(6):
        columns[f"number_{index}"] = generator.normal(size=row_count)
    causes = {"mix": ("region", "islands"), "customer": ("customer_id", None)}
    cause = causes.get(fault, ("app_version", "7.2")) if fault in LOCALIZED_FAULTS else ()
    return Scenario(columns, onset_ms, *cause)


@cache
def fit_baseline():
    return Baseline.fit({"income": make_scenario(None, 0, 20_000).columns["income"]})


def explain_columns(columns):
    """Return the explanation of `income` in the window."""
    baseline = fit_baseline().frozen
    table = open_dataframe(columns)
    sampler = TableSampler(table, baseline.required_columns, "time", ZoneInfo("UTC"))
    analyzer = WindowAnalyzer(sampler, baseline, ["income"], range(START_MS, START_MS + DAY_MS))
    return analyzer.explain(DriftTarget("income", 0, baseline.counts[0]))


def is_correct(explanation, scenario):
    """Return whether the first cause is the true one, or none is named where there is none."""
    first = explanation.causes[0] if explanation.causes else None
    return (first and first.field, first and first.value) == (scenario.field, scenario.value)


def get_onset_error_ms(explanation, scenario):
    return abs(datetime.fromisoformat(explanation.onset).timestamp() * 1000 - scenario.onset_ms)
