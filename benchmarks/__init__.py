"""Benchmarks. Each verifies its counts before it reports a time; see docs/performance.md.

A benchmark is a module or package in this directory that defines `run(directory)`.
"""

import importlib
import inspect
import pkgutil
import re
import tempfile
from pathlib import Path

_DIRECTORY = Path(__file__).parent
_RUN_DEFINITION = re.compile(r"^(def run\(|from \S+ import run\b)", re.MULTILINE)


def list_benchmarks() -> list[str]:
    """Return the names of all benchmarks, without importing them."""
    names = []
    for module in pkgutil.iter_modules([str(_DIRECTORY)]):
        file_name = f"{module.name}/__init__.py" if module.ispkg else f"{module.name}.py"
        if _RUN_DEFINITION.search((_DIRECTORY / file_name).read_text()):
            names.append(module.name)
    return names


def run_benchmark(name: str, revision: str | None = None) -> None:
    """Run one benchmark in a temporary directory.

    Args:
        name: The benchmark's module.
        revision: A git revision to measure too, if the benchmark's `run` has that parameter.
    """
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"## {name}\n\n{module.__doc__}\n", flush=True)
    takes_revision = "revision" in inspect.signature(module.run).parameters
    options = {"revision": revision} if takes_revision else {}
    with tempfile.TemporaryDirectory() as directory:
        module.run(Path(directory), **options)
