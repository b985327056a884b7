"""The audits, as the table in docs/privacy.md: python -m tests.audits [part of a name]."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.audits.registry import ALL_AUDITS, compute_bounds

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.audits", description=__doc__)
    parser.add_argument("words", nargs="*", help="a part of the audits' names; all by default")
    parser.add_argument("--effort", type=int, default=1, help="times the tests' runs of the real mechanism")
    arguments = parser.parse_args()
    name_filter, effort = " ".join(arguments.words), arguments.effort
    audits = {index: audit for index, audit in enumerate(ALL_AUDITS) if name_filter in audit.name}
    print("| Mechanism | Claimed (ε, δ) | Runs | ε is at least | With a quarter of the noise |\n|---|---|---|---|---|")
    passed = True
    with ProcessPoolExecutor() as pool:
        bounds = pool.map(partial(compute_bounds, effort=effort), audits)
        for audit, (real, weakened) in zip(audits.values(), bounds, strict=True):
            passed &= real <= audit.epsilon < weakened
            claim = f"({audit.epsilon:.3g}, {audit.delta:.3g})"
            print(f"| {audit.name} | {claim} | {audit.runs * effort:,} | {real:.2f} | {weakened:.2f} |", flush=True)
    sys.exit(0 if passed else "an audit found a leak, or missed the weakened copy")
