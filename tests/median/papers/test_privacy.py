"""Whole runs on neighbours that are made to see the same releases, as in the composition argument."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privagg as pa
from privagg.median.papers import METHODS, prepare_method
from privagg.median.papers.job import create_job
from privagg.privacy import release
from privagg.privacy.noise import Noise
from tests.median.papers.marks import parametrize_method
from tests.median.papers.neighbours import draw_neighbours


class Recorder(Noise):
    """Records each release. Given another's records, it returns that run's outputs instead of its own."""

    def __init__(self, leader=None):
        super().__init__(0)
        self.releases, self.leader = [], leader

    def add_gaussian(self, statistic, sensitivity, mu):
        return self._record_release("gaussian", statistic, sensitivity, mu)

    def add_laplace(self, statistic, sensitivity, epsilon):
        return self._record_release("laplace", statistic, sensitivity, epsilon)

    def _record_release(self, distribution, statistic, sensitivity, strength):
        output = getattr(super(), f"add_{distribution}")(statistic, sensitivity, strength)
        if self.leader:
            output = self.leader.releases[len(self.releases)][-1]
        self.releases.append(((distribution, sensitivity, strength), np.array(statistic, float), output))
        return output

    def get_strengths(self, distribution):
        return [strength for (kind, _, strength), _, _ in self.releases if kind == distribution]


def prepare_run(method, rows, epsilon, delta, center=0.0):
    count, width = rows.shape
    run = prepare_method(create_job(method, count, width, epsilon, delta, radius=30.0, min_radius=0.5))
    return lambda rows, noise: run(rows, np.full(width, center, float), noise)


def delta_of(noise, epsilon):
    """What the recorded Gaussian releases need, at the epsilon that AboveThreshold left."""
    mu, left = (
        mpmath.mpf(math.hypot(*noise.get_strengths("gaussian"))),
        epsilon - math.fsum(noise.get_strengths("laplace")),
    )
    return float(mpmath.ncdf(mu / 2 - left / mu) - mpmath.exp(left) * mpmath.ncdf(-mu / 2 - left / mu))


@parametrize_method(METHODS)
@settings(max_examples=25)
@given(pair=draw_neighbours(1, 120), epsilon=st.sampled_from([0.3, 40]), offset=st.sampled_from([0, 2.0**52]))
def test_each_release_covers_its_change_and_nothing_else_reaches_the_result(method, pair, epsilon, offset):
    pair = [rows + offset for rows in pair]  # at 2**52 floats are 1 apart, so rounding rivals the spread
    run, first = prepare_run(method, pair[0], epsilon, 1e-3, offset), Recorder()
    second = Recorder(first)
    one, two = run(pair[0], first), run(pair[1], second)

    for (terms, statistic, _), (same_terms, other, _) in zip(first.releases, second.releases, strict=True):
        assert terms == same_terms
        distribution, sensitivity, _ = terms
        change = np.atleast_1d(statistic - other)
        assert (math.hypot(*change) if distribution == "gaussian" else 2 * np.abs(change).max()) <= sensitivity
    np.testing.assert_equal(vars(one), vars(two))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("epsilon", "delta"), [(0.2, 1e-5), (3, 1e-12)])
@pytest.mark.parametrize("fill", [0, np.nan, 1e6], ids=["together", "half unusable", "half far"])
def test_the_releases_add_up_to_the_budget(method, epsilon, delta, fill):
    rows, noise = np.random.default_rng(0).normal(size=(2000, 2)), Recorder()
    rows[::2] += fill
    prepare_run(method, rows, epsilon, delta)(rows, noise)
    allowed = 0.8 * delta if method.startswith("nearly-linear") else delta
    assert 0.9 * allowed < delta_of(noise, epsilon) <= allowed * (1 + 1e-9)


def test_the_radius_and_the_centre_spend_their_budgets(monkeypatch):
    rows, options = np.random.default_rng(0).normal(size=(4000, 2)), {"radius": 100, "min_radius": 0.1}
    radius_noise, center_noise = Recorder(), Recorder()
    monkeypatch.setattr(release, "Noise", lambda seed: radius_noise)
    pa.private_radius(rows, epsilon=0.6, **options)
    assert sum(radius_noise.get_strengths("laplace")) == pytest.approx(0.6)
    assert not radius_noise.get_strengths("gaussian")
    monkeypatch.setattr(release, "Noise", lambda seed: center_noise)
    pa.private_center(rows, epsilon=0.6, delta=1e-7, **options)
    assert 0.7e-7 < delta_of(center_noise, 0.6) <= 0.8e-7
