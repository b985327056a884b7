"""The paper's simulations: curves and their errors, for teachers that are each 0.1-DP and one query."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.stats import binom, hypergeom

import privagg as pa
from examples.papers.output import create_panels, plot_lines, print_table, save_figure

TEACHER_EPSILON = 0.1
TEACHER_DELTA = 1e-5
METHODS = {
    "DaRRM": {"method": "darrm", "monotone": False},
    "DaRRM, monotone": {"method": "darrm"},
    "Subsampling": {"method": "subsample"},
    "Double subsampling": {"method": "double-subsample"},
    "Randomized response": {"method": "randomized-response"},
}
_FOR_ANY_DELTA = [name for name in METHODS if name != "Double subsampling"]


def paper_curve(teachers: pa.Teachers, multiplier: float, name: str, **overrides: object) -> np.ndarray:
    """A method's curve for one query, at the budget that `multiplier` teachers would cost together."""
    budget = {"epsilon": multiplier * teachers.epsilon, "delta": -math.expm1(multiplier * math.log1p(-teachers.delta))}
    settings = budget | {"prior": "paper"} | METHODS[name] | overrides
    return np.asarray(pa.plan_majority(teachers, classes=[0, 1], queries=1, **settings).curve)


def gamma(curve: np.ndarray) -> np.ndarray:
    """The paper's noise function: the probability of giving the true majority rather than a coin."""
    return (2 * curve - 1) * np.sign(2 * np.arange(len(curve)) - (len(curve) - 1))


def paper_error(curve: np.ndarray) -> float:
    """How much less often than the true majority the curve answers 1, if each teacher does with probability 3/4."""
    count = len(curve) - 1
    votes = np.arange(count + 1)
    return float(binom.pmf(votes, count, 0.75) @ ((2 * votes > count) - curve))


def approximate(output_directory: Path) -> None:
    teachers = pa.Teachers(11, epsilon=TEACHER_EPSILON, delta=TEACHER_DELTA)
    curves = _compute_curves(teachers, [1, 3, 5, 7], _FOR_ANY_DELTA)
    figure, axes = create_panels(1, 4, sharey=True)
    for panel, (multiplier, by_method) in zip(axes, curves.items(), strict=True):
        _draw_gammas(panel, by_method, f"K = 11, m = {multiplier}")
    save_figure(figure, output_directory / "majority-curves.png")
    _print_errors("Error for K = 11, Δ = 1e-5", "m", curves)
    rows = [[name, *gamma(curves[3][name])[6:], f"{paper_error(curves[3][name]):.6f}"] for name in list(METHODS)[:2]]
    print_table("The optimum at m = 3", ["", *(f"γ({votes})" for votes in range(6, 12)), "Error"], rows)


def pure(output_directory: Path, quick: bool) -> None:
    figure, axes = create_panels(2, 2)
    settings = [(11, range(1, 12), 3), (101, [10, 20] if quick else [10, 20, 30, 40, 60, 80], 10)]
    for left, right, (count, multipliers, displayed) in zip(axes[::2], axes[1::2], settings, strict=True):
        curves = _compute_curves(pa.Teachers(count, epsilon=TEACHER_EPSILON), multipliers, METHODS)
        _draw_gammas(left, curves[displayed], f"K = {count}, m = {displayed}")
        errors = {name: [paper_error(by_method[name]) for by_method in curves.values()] for name in METHODS}
        plot_lines(right, list(curves), errors, title=f"K = {count}", xlabel="allowance m", ylabel="error")
        right.set_yscale("symlog", linthresh=1e-3 if count == 11 else 1e-9, linscale=0.5)
        right.set_ylim(0, 1)
        _print_errors(f"Error for K = {count}, pure DP", "m", curves)
    save_figure(figure, output_directory / "majority-pure.png")


def against_composition(output_directory: Path, quick: bool) -> None:
    """DaRRM at the budget that the majority of M of 35 teachers costs under the paper's composition bound."""
    teachers, slack = pa.Teachers(35, epsilon=TEACHER_EPSILON, delta=TEACHER_DELTA), 0.1
    sizes = [10] if quick else [10, 13, 15, 20]
    figure, axes = create_panels(1, len(sizes), sharey=True)
    curves = {}
    for panel, size in zip(axes, sizes, strict=True):
        multiplier = _composed_multiplier(size, slack)
        delta = 1 - (1 - TEACHER_DELTA) ** size * (1 - slack)
        by_method = {name: paper_curve(teachers, multiplier, name, delta=delta) for name in list(METHODS)[:2]}
        by_method["Subsampling"] = _subsample_curve(teachers.count, size)
        _draw_gammas(panel, by_method, f"K = 35, M = {size}")
        curves[f"{size} (m = {multiplier:.2f})"] = by_method
    save_figure(figure, output_directory / "majority-composition.png")
    _print_errors("Error for K = 35, at what M teachers cost with δ′ = 0.1", "M", curves)


def priors() -> None:
    """Plans made for one distribution of the votes, and scored under each."""
    teachers, votes = pa.Teachers(11, epsilon=TEACHER_EPSILON, delta=TEACHER_DELTA), np.arange(12)
    pmfs = {"Uniform counts": np.full(12, 1 / 12)}
    pmfs |= {f"p = {prob}": binom.pmf(votes, 11, prob) for prob in (0.5, 0.75, 0.95)}
    curves = {f"DaRRM for {name}": paper_curve(teachers, 3, "DaRRM", prior=pmf) for name, pmf in pmfs.items()}
    curves["Subsampling"] = paper_curve(teachers, 3, "Subsampling")
    rows = [[name, *(pmf @ (1 - gamma(curve)) / 2 for pmf in pmfs.values())] for name, curve in curves.items()]
    print_table("Chance of missing the majority for K = 11, m = 3, by the votes' true law", ["", *pmfs], rows)


def _compute_curves(
    teachers: pa.Teachers, multipliers: Iterable[int], names: Iterable[str]
) -> dict[int, dict[str, np.ndarray]]:
    return {multiplier: {name: paper_curve(teachers, multiplier, name) for name in names} for multiplier in multipliers}


def _composed_multiplier(size: int, slack: float) -> float:
    """Theorem 3.4 of Kairouz, Oh and Viswanath (2015), in units of one teacher's epsilon."""
    spread = min(math.e + math.sqrt(size) * TEACHER_EPSILON / slack, 1 / slack)
    return min(size, size * math.tanh(TEACHER_EPSILON / 2) + math.sqrt(2 * size * math.log(spread)))


def _subsample_curve(count: int, size: int) -> np.ndarray:
    drawn = np.arange(size + 1)
    return hypergeom.pmf(drawn, count, np.arange(count + 1)[:, None], size) @ (1 + np.sign(2 * drawn - size)) / 2


def _draw_gammas(panel, curves: dict[str, np.ndarray], title: str) -> None:
    lines = {name: gamma(curve) for name, curve in curves.items()}
    plot_lines(
        panel, range(len(lines["DaRRM"])), lines, title=title, xlabel="votes for 1", ylabel="γ", ylim=(-0.04, 1.04)
    )
    if not panel.get_subplotspec().is_first_col():
        panel.set_ylabel("")


def _print_errors(title: str, key: str, curves: dict) -> None:
    names = next(iter(curves.values()))
    rows = [[budget, *(f"{round(paper_error(by[name]), 11):.3g}" for name in names)] for budget, by in curves.items()]
    print_table(title, [key, *names], rows)
