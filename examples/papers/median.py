"""Redraws Kumar, Liu, Tian and Yang, "Private Geometric Median in Nearly-Linear Time" (NeurIPS 2025).

From the project's root: python -m examples.papers.median --out figures
It prints its tables as Markdown. docs/papers/median.md discusses them.
"""

import argparse
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from sklearn.datasets import load_breast_cancer, load_digits

import privagg as pa
from examples.papers.median_data import (
    Array,
    compute_distances,
    compute_excess,
    exact_median,
    gaussian_cluster,
    heavy_tailed,
)
from examples.papers.output import create_panels, print_table, save_figure

MIN_RADIUS = 0.01
RADII = (1e2, 1e4, 1e6, 1e8)
FREEDOMS = (2.5, 5.0, 10.0)
SEARCHES = {"FastRadius": "fast", "RadiusFinder": "all-pairs"}
MEDIANS = {
    "DPGD": "dpgd",
    "StableDPSGD": "nearly-linear",
    "FixedOrderDPSGD": "nearly-linear-fixed-order",
    "localized": "localized",
    "adaptive": "adaptive",
}
LOOKS = (("#999999", "v"), ("#e69f00", "s"), ("#cc79a7", "D"), ("#009e73", "^"), ("#0072b2", "o"))

Trials = Mapping[str, Sequence[Sequence[float]]]
"""For each method, for each point on the axis, what each run measured."""


def generate_sweeps(count: int, width: int) -> Iterator[tuple[str, str, Sequence[float], list[tuple[Array, float]]]]:
    """A data set's name, the quantity that varies, its values, and the rows and the bound R at each."""
    rng = np.random.default_rng(count)
    cluster = gaussian_cluster(count, width, rng)
    yield "GaussianCluster", "R", RADII, [(cluster, radius) for radius in RADII]
    yield "HeavyTailed", "ν", FREEDOMS, [(heavy_tailed(count, width, rng, freedom), 1e4) for freedom in FREEDOMS]


def plot_trials(axes: Axes, title: str, label: str, points: Sequence[float], trials: Trials) -> None:
    """Draw and print the median of the runs. A band covers their middle 80%."""
    lines = []
    for (name, runs), (color, marker) in zip(trials.items(), LOOKS[-len(trials) :], strict=True):
        low, middle, high = np.quantile(runs, [0.1, 0.5, 0.9], axis=1)
        axes.plot(points, middle, label=name, color=color, marker=marker, markersize=4, linewidth=1.3)
        axes.fill_between(points, low, high, color=color, alpha=0.15, linewidth=0)
        lines.append([name, *(f"{value:.2g}" for value in middle)])
    axes.set(title=title, xlabel=label, xscale="log")
    axes.set_xticks(
        points, [f"{point:g}" if point < 100 or label != "R" else f"$10^{np.log10(point):.0f}$" for point in points]
    )
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    print_table(title, [label, *(f"{point:g}" for point in points)], lines)


def find_radius(rows: Array, radius: float, method: str, seed: int) -> float:
    # Answers are min_radius times a power of two, so each run shifts that ladder to show the whole range.
    least = MIN_RADIUS * 2 ** np.random.default_rng(seed).random()
    return pa.private_radius(rows, epsilon=1, radius=radius, min_radius=least, method=method, seed=seed).value


def radius_accuracy(out: Path, runs: int) -> None:
    print("The radius found, over the radius around the median that holds 75% of 1,000 rows of 10 numbers\n")
    figure, axes = create_panels(1, 2, sharey=True)
    for panel, (name, label, points, cases) in zip(axes, generate_sweeps(1000, 10), strict=True):
        trials = {search: [] for search in SEARCHES}
        for rows, radius in cases:
            quantile = np.quantile(compute_distances(rows, exact_median(rows)), 0.75)
            for search, method in SEARCHES.items():
                trials[search].append([find_radius(rows, radius, method, seed) / quantile for seed in range(runs)])
        plot_trials(panel, name, label, points, trials)
    axes[0].set(ylabel="radius found / r(0.75)", ylim=(0, None))
    save_figure(figure, out / "median-radius.png")


def radius_time(out: Path, counts: Sequence[int]) -> None:
    trials = {search: [] for search in SEARCHES}
    for count in counts:
        rows = gaussian_cluster(count, 10, np.random.default_rng(0))
        for search, method in SEARCHES.items():
            clock = [time.process_time()]
            for seed in range(3):
                find_radius(rows, 1e4, method, seed)
                clock.append(time.process_time())
            trials[search].append(np.diff(clock))
    figure, (axes,) = create_panels(1, 1)
    plot_trials(axes, "Seconds to find the radius", "n", counts, trials)
    axes.set(yscale="log")
    save_figure(figure, out / "median-radius-time.png")


def find_median(rows: Array, radius: float, method: str, seed: int, epsilon: float = 4) -> Array:
    bounds = {"radius": radius} if method == "adaptive" else {"radius": radius, "min_radius": MIN_RADIUS}
    return pa.geometric_median(rows, epsilon=epsilon, delta=1e-6, method=method, seed=seed, **bounds).value


def median_accuracy(out: Path, counts: Sequence[int], runs: int) -> None:
    print("The excess on rows of 50 numbers\n")
    figure, axes = create_panels(2, len(counts), sharey="row")
    for column, count in enumerate(counts):
        for panel, (name, label, points, cases) in zip(
            axes[column :: len(counts)], generate_sweeps(count, 50), strict=True
        ):
            trials = {title: [] for title in MEDIANS}
            for rows, radius in cases:
                median = exact_median(rows)
                for title, method in MEDIANS.items():
                    answers = (find_median(rows, radius, method, seed) for seed in range(runs))
                    trials[title].append([compute_excess(rows, answer, median) for answer in answers])
            panel.set(yscale="log", ylabel="" if column else "excess")
            plot_trials(panel, f"{name}, n = {count:,}", label, points, trials)
    save_figure(figure, out / "median-excess.png")


def localized_accuracy(runs: int) -> None:
    lines = []
    for name, rows, epsilon in [
        ("GaussianCluster", gaussian_cluster(3000, 200, np.random.default_rng(0)), 2),
        ("UCI digits", load_digits().data, 1),
        ("UCI breast cancer", load_breast_cancer().data, 1),
    ]:
        radius, median = 10 * np.linalg.norm(rows, axis=1).max(), exact_median(rows)
        answers = (find_median(rows, radius, "localized", seed, epsilon) for seed in range(runs))
        typical = np.median([compute_excess(rows, answer, median) for answer in answers])
        lines.append([f"{name} {len(rows):,}×{rows.shape[1]}", epsilon, f"{typical:.2g}"])
    print_table("The localized method, with R ten times the largest norm", ["Rows", "ε", "Excess"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the figures (default: figures)")
    parser.add_argument("--quick", action="store_true", help="fewer rows and fewer runs")
    options = parser.parse_args()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(str(error))

    radius_accuracy(options.out, 5 if options.quick else 50)
    radius_time(options.out, (1000, 3000) if options.quick else (1000, 3000, 10_000, 30_000))
    median_accuracy(options.out, (100, 1000) if options.quick else (100, 1000, 10_000), 2 if options.quick else 9)
    localized_accuracy(1 if options.quick else 9)
    print(f"Figures are in {options.out}")


if __name__ == "__main__":
    main()
