"""Each mechanism passes its audit, and a copy with a quarter of the noise fails the same audit."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import binomtest

from privagg.privacy.noise import Noise
from tests.audits import harness
from tests.audits.registry import ALL_AUDITS, AUDITS_BY_MODULE

QUICK_COUNTS = {"majorities": None, "series": None, "votes": None, "quantiles": 2, "tables": 1}  # None is all
QUICK = {audit.name for name, count in QUICK_COUNTS.items() for audit in AUDITS_BY_MODULE[name][:count]}
QUICK.add("adaptive median, a run in each key")

parametrize_audit = pytest.mark.parametrize(
    "audit",
    [pytest.param(audit, id=audit.name, marks=[] if audit.name in QUICK else pytest.mark.slow) for audit in ALL_AUDITS],
)


@parametrize_audit
def test_lower_bound_is_within_claimed_epsilon(audit):
    assert audit.lower_bound() <= audit.epsilon


@parametrize_audit
def test_quarter_noise_is_detected(audit):
    assert audit.lower_bound(weakened=True) > audit.epsilon


@pytest.mark.parametrize("hits", [0, 1, 17, 99, 100])
def test_probability_bound_matches_clopper_pearson(hits):
    expected = binomtest(hits, 100).proportion_ci(harness.CONFIDENCE, "exact").low
    assert harness.compute_probability_lower_bound(np.array(hits), 100) == pytest.approx(expected)


@pytest.mark.parametrize("epsilon", [0.0, 0.7, 2.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_lower_bound_approaches_known_epsilon(epsilon, sign):
    def sample_laplace(side, seeds, _):
        return np.random.default_rng(seeds.start).laplace(sign * epsilon * side, size=len(seeds))

    assert 0.9 * epsilon <= harness.Audit("Laplace", epsilon, 0.0, sample_laplace, 50_000).lower_bound() <= epsilon


def test_value_bypassing_noise_is_detected():
    @dataclass
    class Leaky:
        noisy: float
        exact: float

        def to_dict(self):
            return {"noisy": self.noisy}

    def release_leaky(rows, seed):
        return Leaky(float(Noise(seed).add_gaussian(rows.sum(), 1, 1)), rows.max())

    with pytest.raises(AssertionError, match="more than the noisy releases"):
        harness.transcript_attack(release_leaky, (np.zeros(3), np.arange(3) / 3))(False, range(1), False)
