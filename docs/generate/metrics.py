"""The table of metrics, from the exporter's catalogue."""

from itertools import groupby

from stream_psi.exporter.definitions import CATALOGUE


def render() -> str:
    lines = ["| Metric | Meaning |", "|---|---|"]
    for labels, metrics in groupby(CATALOGUE, lambda metric: metric.labels):
        lines.append(f"| **{{{','.join(labels)}}}** | |")
        lines += [f"| `{metric.name}` | {metric.help} |" for metric in metrics]
    return "\n".join(lines)
