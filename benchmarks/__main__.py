"""Times every feature against a baseline. From the project's root: uv run --group bench python -m benchmarks"""

import argparse
import importlib

SUITES = (
    "median",
    "median_methods",
    "clustering",
    "quantiles",
    "tables",
    "table_peers",
    "majority",
    "votes",
    "commands",
    "wrappers",
    "students",
    "labels",
    "files",
    "large_inputs",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small sizes, only to check that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    for name in arguments.suites or SUITES:
        print(f"\n# {name}")
        for line in importlib.import_module(f"benchmarks.{name}").run(arguments.quick):
            print(line, flush=True)


if __name__ == "__main__":
    main()
