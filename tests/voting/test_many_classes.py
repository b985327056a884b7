"""Tallies that hold only the classes with votes give the distribution of noise on every count."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, laplace, norm

import privagg as pa
from privagg.voting.inputs.tallies import SparseTally, to_dense

DRAWS = 20_000
SHARDS = pa.Teachers(6, overlap=1)


def top_class_probabilities(counts, others, noise):
    """For each count, and last for all of `others` counts of 0 together, by numerical integration."""
    points = np.linspace(-40, 60, 20_001)[:, None] * noise.std()
    means, repeats = np.array([*counts, 0]), np.array([*[1] * len(counts), others])
    below = noise.logcdf(points - means)
    density = repeats * np.exp(noise.logpdf(points - means) - below + (below @ repeats)[:, None])
    return density.sum(axis=0) / density.sum()


@pytest.mark.parametrize(
    ("method", "classes", "step"),
    [("gnmax", 15, 1.5), ("gnmax", 100_000, 2.0), ("lnmax", 15, 1.5), ("lnmax", 5000, 5.0)],
)
def test_answers_follow_the_distribution_of_noise_on_every_count(method, classes, step):
    budget = {"epsilon": step * DRAWS, "delta": 0 if method == "lnmax" else 1e-6}
    plan = pa.plan_majority(SHARDS, classes=range(classes), queries=DRAWS, method=method, **budget)
    saved = plan.to_dict()["mechanism"]
    noise = norm(scale=2**0.5 / saved["mu"]) if method == "gnmax" else laplace(scale=2 / saved["epsilon"])
    answers = plan.answer(np.tile([7, 0, 7, np.nan, 8, 7], (DRAWS, 1)), seed=0).value
    seen = [np.sum(answers == voted) for voted in (7, 0, 8)]
    expected = DRAWS * top_class_probabilities([3, 1, 1], classes - 3, noise)
    assert expected.min() > 10
    assert chisquare([*seen, DRAWS - sum(seen)], expected).pvalue > 1e-3
    get_unvoted = np.setdiff1d(np.arange(classes), [0, 7, 8])
    ranks = np.searchsorted(get_unvoted, answers[np.isin(answers, get_unvoted)])
    assert chisquare(np.bincount(ranks * 12 // len(get_unvoted), minlength=12)).pvalue > 1e-3


@given(st.lists(st.lists(st.integers(-1, 8), min_size=5, max_size=5), min_size=1, max_size=4))
def test_a_sparse_tally_knows_the_counts_and_the_classes_without_votes(votes):
    tally = SparseTally.from_codes(np.array(votes))
    assert to_dense(tally, 9).tolist() == [[row.count(code) for code in range(9)] for row in votes]
    for rank in range(4):
        assert tally.get_unvoted(np.full(len(votes), rank)).tolist() == [
            sorted({*range(9)} - {*row})[rank] for row in votes
        ]


@pytest.mark.parametrize("method", ["committee", "subsample"])
def test_a_plain_vote_ties_all_classes_only_when_nobody_votes(method):
    teachers = pa.Teachers(4, 1.0, noise="fresh")
    plan = pa.plan_majority(teachers, classes=range(20), epsilon=3 * 4000, delta=0, queries=4000, method=method)
    answers = plan.answer([[5] * 4, [None] * 4] * 2000, seed=0).value
    assert set(answers[::2]) == {5}
    assert chisquare(np.bincount(answers[1::2], minlength=20)).pvalue > 1e-3


def test_confident_gnmax_answers_where_teachers_agree():
    votes = [[3] * 50, list(range(50))] * 2
    arguments = {"classes": range(1000), "epsilon": 50, "delta": 1e-6, "method": "confident-gnmax"}
    assert pa.majority(votes, pa.Teachers(50, overlap=1), **arguments).value.tolist() == [3, None, 3, None]


def test_dask_tallies_each_partition_sparsely():
    votes = da.from_array(np.repeat(np.arange(900, 910)[:, None], 6, axis=1), (3, 6))
    arguments = {"epsilon": 1000, "delta": 1e-6}
    assert pa.majority(votes, SHARDS, classes=range(1000), **arguments).value.tolist() == list(range(900, 910))
    with pytest.raises(pa.InvalidInput, match="compute"):
        pa.majority(votes, SHARDS, classes=None, **arguments)


def test_memory_grows_with_the_votes_and_not_with_the_classes():
    truth = np.random.default_rng(0).integers(10_000, size=20_000, dtype=np.int16)
    votes = np.repeat(truth[:, None], 25, axis=1)
    plan = pa.plan_majority(pa.Teachers(25, overlap=1), classes=range(10_000), epsilon=1e5, delta=1e-6, queries=20_001)
    plan.answer(votes[:1])  # so that imports aren't measured
    tracemalloc.start()
    answers = plan.answer(votes).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(answers, truth)
    assert peak < len(votes) * 10_000 / 4


@pytest.mark.slow
def test_a_million_words():
    words = [f"w{number}" for number in range(10**6)]
    votes = [[words[number]] * 190 + ["W7 "] * 10 for number in (0, 999_999)]
    result = pa.majority(votes, pa.Teachers(200, overlap=1), classes=words, epsilon=1, delta=1e-6)
    assert result.value.tolist() == ["w0", "w999999"]
