"""Distinguishing audits: run a mechanism on two neighbours, and bound from below the epsilon that it really spends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
from scipy.special import betaincinv

from privagg.privacy.filters import GDP, ZCDP, PureDP
from privagg.privacy.noise import Noise

CONFIDENCE = 0.99

Attack = Callable[[bool, range, bool], np.ndarray]
"""Maps (use the neighbour?, a seed for each run, a quarter of the noise?) to a score for each run, in either order."""


@dataclass(frozen=True)
class Audit:
    """A claim of (epsilon, delta)-DP, an attack on it, and the runs on each neighbour that catch too little noise."""

    name: str
    epsilon: float
    delta: float
    attack: Attack
    runs: int

    def lower_bound(self, *, weakened: bool = False, effort: int = 1) -> float:
        """One set of runs chooses the test, and another measures it, so that the choice can't bias the result."""
        runs = self.runs * effort
        seeds = [range(part * runs, (part + 1) * runs) for part in range(4)]
        trial = [self.attack(side, seeds[side][: runs // 2], weakened) for side in (False, True)]
        final = [self.attack(side, seeds[2 + side], weakened) for side in (False, True)]
        thresholds = np.unique(np.quantile(np.concatenate(trial), np.linspace(0, 1, 400), method="lower"))
        best = _compute_epsilon_bounds(*trial, thresholds, self.delta).argmax()
        return max(0.0, float(_compute_epsilon_bounds(*final, thresholds, self.delta).flat[best]))


def _compute_epsilon_bounds(first: np.ndarray, second: np.ndarray, thresholds: np.ndarray, delta: float) -> np.ndarray:
    """Bounds on epsilon from Pr[event] <= e^epsilon Pr'[event] + delta, for each threshold, tail and direction."""
    runs = len(first)
    below = np.array([np.searchsorted(np.sort(scores), thresholds, "right") for scores in (first, second)])
    hits = np.stack([below, runs - below], axis=1)
    likely, unlikely = (
        compute_probability_lower_bound(hits, runs),
        1 - compute_probability_lower_bound(runs - hits[::-1], runs),
    )
    return np.log(np.maximum(likely - delta, 1e-300) / unlikely)


def compute_probability_lower_bound(hits: np.ndarray, runs: int) -> np.ndarray:
    """Clopper and Pearson's lower limit. A bound needs two of them, so each takes half of the allowed failures."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), runs - hits + 1, (1 - CONFIDENCE) / 2), 0.0)


@contextmanager
def noise_passed_through(gaussian: Callable, laplace: Callable, weakened: bool) -> Iterator[None]:
    """Show every release to a function of (statistic, noisy value, claimed scale), and release what it returns."""

    def wrap_release(release: Callable, observer: Callable) -> Callable:
        def observed_release(noise, statistic, sensitivity, strength):
            noisy = release(noise, statistic, sensitivity, strength * (4 if weakened else 1))
            return observer(np.asarray(statistic, float), noisy, sensitivity / strength)

        return observed_release

    with patch.multiple(
        Noise,
        add_gaussian=wrap_release(Noise.add_gaussian, gaussian),
        add_laplace=wrap_release(Noise.add_laplace, laplace),
    ):
        yield


@contextmanager
def amplify_draws(weakened: bool) -> Iterator[None]:
    """If `weakened`, give each bounded-range draw four times the epsilon that was paid for."""
    with ExitStack() as patches:
        for kind in (GDP, ZCDP, PureDP) if weakened else ():
            amplified = lambda *args, original=kind.get_draw_epsilon: 4 * original(*args)  # noqa: E731
            patches.enter_context(patch.object(kind, "get_draw_epsilon", amplified))
        yield


def output_attack(score: Callable[[np.ndarray, int], float], neighbours: tuple[np.ndarray, np.ndarray]) -> Attack:
    """The attacker sees what a user sees. `score` runs the mechanism on some rows with a seed."""

    def return_noisy(statistic, noisy, scale):
        return noisy

    def run_attack(side: bool, seeds: range, weakened: bool) -> np.ndarray:
        with noise_passed_through(return_noisy, return_noisy, weakened):
            return np.array([score(neighbours[side], seed) for seed in seeds])

    return run_attack


def transcript_attack(release: Callable, neighbours: tuple[np.ndarray, np.ndarray]) -> Attack:
    """The attacker sees every Gaussian release and every sample of rows, and takes their likelihood ratio.

    The statistics that the other neighbour would have given come from replaying the same noisy values on it. That
    replay must end in the same result, or else something reached the result without passing through the noise.
    """

    def score_run(side: bool, seed: int, weakened: bool) -> float:
        gaussians, laplaces, ratios = [], [], []

        def make_recorder(transcript: list) -> Callable:
            def record_release(statistic, noisy, scale):
                transcript.append((statistic.copy(), noisy.copy(), scale))
                return noisy

            return record_release

        def make_replayer(transcript: list, scores: list) -> Callable:
            entries = iter(transcript)

            def replay_release(other, _, other_scale):
                statistic, noisy, scale = next(entries)
                assert np.array_equal(other_scale, scale), "the scale of a release depends on the rows"
                scale = np.reshape(scale, (-1, *[1] * (statistic.ndim - 1)))  # each key may have its own
                scores.append(np.sum((noisy - (statistic + other) / 2) / scale * (statistic - other) / scale))
                return noisy

            return replay_release

        with noise_passed_through(make_recorder(gaussians), make_recorder(laplaces), weakened):
            result = release(neighbours[side], seed)
        # AboveThreshold's Laplace values are secret, so they are replayed and not scored.
        with noise_passed_through(make_replayer(gaussians, ratios), make_replayer(laplaces, []), weakened):
            replayed = release(neighbours[not side], seed)
        assert repr(vars(replayed)) == repr(vars(result)), "the result depends on more than the noisy releases"
        assert replayed.to_dict() == result.to_dict(), "the result depends on more than the noisy releases"
        return sum(ratios) if side else -sum(ratios)

    return lambda side, seeds, weakened: np.array([score_run(side, seed, weakened) for seed in seeds])
