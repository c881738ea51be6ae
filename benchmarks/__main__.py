"""Run benchmarks on Linux. Each figure is printed as its median, minimum and maximum."""

import argparse
import multiprocessing
import sys
import time

from benchmarks import list_benchmarks, run_benchmark


def main() -> str | None:
    known_names = list_benchmarks()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        choices=known_names,
        metavar="NAME",
        help=f"{', '.join(known_names)} (default: all)",
    )
    parser.add_argument("--revision", help="a git revision that `throughput` measures too")
    arguments = parser.parse_args()
    failed_names = []
    for name in arguments.names or known_names:
        # One process per benchmark, so that none inherits another's heap.
        process = multiprocessing.get_context("spawn").Process(
            target=run_benchmark, args=(name, arguments.revision)
        )
        start_s = time.monotonic()
        process.start()
        process.join()
        if process.exitcode:
            failed_names.append(name)
        print(f"({time.monotonic() - start_s:.0f} s)\n", flush=True)
    return f"failed: {', '.join(failed_names)}" if failed_names else None


if __name__ == "__main__":
    sys.exit(main())
