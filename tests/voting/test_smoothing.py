"""`features=`: labels for many public rows."""

import subprocess
import sys
from functools import partialmethod
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.special import expit

import privagg as pa
from privagg.privacy.gaussian import compute_gaussian_mu
from privagg.privacy.noise import Noise
from privagg.voting.inputs.labels import Classes
from privagg.voting.inputs.votes import create_votes

RANDOM = np.random.default_rng(0)
TEACHERS = pa.Teachers(100, overlap=1, neighbors="replace", name="models")
ROWS = RANDOM.normal(size=(400, 3))
TRUTH = (ROWS[:, 0] > 0).astype(int)
VOTES = (RANDOM.random((400, 100)) < expit(4 * ROWS[:, :1])).astype(int)
WORDS = np.array(["low", "high"])[TRUTH]


def label_rows(features, votes=VOTES, teachers=TEACHERS, **changes):
    return pa.majority(
        votes, teachers, features=features, **{"classes": [0, 1], "epsilon": 1.0, "delta": 1e-6, "seed": 0} | changes
    )


def corrupt_features(cell):
    rows = ROWS.astype(object)
    rows[::100, 0] = cell
    return rows


KINDS = {
    "array": ROWS,
    "unequal units": ROWS * [1e-6, 1e9, 1],
    "images": ROWS[:, :, None].astype(np.float32),
    "gaps": corrupt_features(np.nan).astype(float),
    "marks": corrupt_features("?").tolist(),
    "sparse": sparse.coo_matrix(ROWS),
    "wide and sparse": sparse.hstack([ROWS[:, :1] > 0, sparse.eye(400, 10**6), sparse.eye(400)]),
    "pandas": pd.DataFrame({"word": pd.Categorical(WORDS), "other": ROWS[:, 1], "nothing": None}),
    "polars": pl.DataFrame({"word": WORDS, "id": np.arange(400).astype(str)}),
    "dates": pd.DataFrame({"day": pd.Timestamp("2020") + pd.to_timedelta(100 * ROWS[:, 0], "D")}),
    "texts": [f"Note {number}: it is {word}." for number, word in enumerate(WORDS)],
}


@pytest.mark.parametrize("kind", KINDS)
def test_features_of_every_kind_make_labels_better(kind):
    assert np.mean(label_rows(KINDS[kind]).value == TRUTH) > 0.9 > 0.75 > np.mean(label_rows(None).value == TRUTH)


def test_a_curved_boundary_among_three_classes_is_learned_and_the_error_is_not_understated():
    truth = np.digitize(np.hypot(*ROWS[:, :2].T), [0.9, 1.5])
    result = label_rows(ROWS[:, :2], np.repeat(truth[:, None], 100, axis=1), classes=range(3), epsilon=2.0)
    error = np.mean(result.value != truth)
    assert error <= result.expected_error < 0.15
    assert "averaged over similar rows" in result.reason


@pytest.mark.parametrize("epsilon", [1.0, 4.0, 1e6])
@pytest.mark.parametrize("features", [ROWS[:, 1:], sparse.csr_array((400, 2))], ids=["unrelated", "empty"])
def test_useless_features_do_no_harm(features, epsilon):
    def error(features):
        answers = [label_rows(features, epsilon=epsilon, method="gnmax", seed=seed).value for seed in range(2)]
        return np.mean(np.array(answers) != TRUTH)

    assert error(features) <= error(None) + 0.02


@settings(max_examples=15)
@given(arrays(np.float64, (30, 2)), st.sampled_from([1e-9, 1.0, 1e9]))
def test_no_numbers_make_it_fail_after_the_charge(features, epsilon):
    result = label_rows(features, VOTES[:30], epsilon=epsilon, method="gnmax")
    assert set(result.value) <= {0, 1}
    assert 0 <= result.expected_error <= 1


@pytest.mark.parametrize("overlap", [1, 3])
def test_a_batch_spends_its_part_of_the_plan_against_the_worst_change(overlap):
    plan = pa.plan_majority(
        pa.Teachers(100, overlap=overlap), classes=[0, 1], epsilon=3.0, delta=1e-6, queries=1600, with_features=True
    )
    with patch.object(Noise, "add_gaussian", autospec=True, side_effect=Noise.add_gaussian) as gaussian:
        plan.answer(VOTES, features=ROWS)
    releases = [call.args[1:] for call in gaussian.call_args_list]
    spent = sum(2 * overlap**2 * len(counts) * (mu / sensitivity) ** 2 for counts, sensitivity, mu in releases)
    assert 0.999 < spent / (compute_gaussian_mu(3.0, 1e-6) ** 2 / 4) <= 1
    assert plan.remaining == 1200


def label_from_probabilities(probabilities, teachers=TEACHERS, **changes):
    votes = create_votes(np.zeros((probabilities.shape[1], teachers.count), np.int8), Classes([0, 1]))
    votes.load_probabilities = lambda: probabilities
    return label_rows(ROWS[: votes.queries], votes, teachers, method="gnmax", **changes)


@settings(max_examples=8)
@given(arrays(np.float16, (2, 1, 2)), st.integers(1, 3), st.sampled_from([1e-9, 1.0, 1e9]))
@example(np.float16([[[9, -9]], [[-9, 9]]]), 2, 1.0)
def test_any_change_to_probabilities_stays_within_each_sensitivity_and_the_budget(changed, overlap, epsilon):
    original, transcripts, results = Noise.add_gaussian, ([], []), []

    def record_or_replay(noise, transcript, statistic, sensitivity, mu):
        noisy = original(noise, statistic, sensitivity, mu)
        transcript.append((np.copy(statistic), sensitivity, mu, noisy))
        return transcripts[0][len(transcript) - 1][-1]

    for transcript, cells in zip(transcripts, changed, strict=True):
        probabilities = np.full((10, 30, 2), 0.5, np.float16)
        probabilities[:overlap] = cells
        with patch.object(Noise, "add_gaussian", partialmethod(record_or_replay, transcript)):
            result = label_from_probabilities(probabilities, pa.Teachers(10, overlap=overlap), epsilon=epsilon)
        assert result.probabilities.sum(axis=1) == pytest.approx(1)
        results.append(result.to_dict())
    assert results[0] == results[1]
    for (first, sensitivity, *_), (second, other_sensitivity, *_) in zip(*transcripts, strict=True):
        assert np.linalg.norm(first - second) <= sensitivity == other_sensitivity
    assert 0.999 < sum(mu**2 for _, _, mu, _ in transcripts[0]) / compute_gaussian_mu(epsilon, 1e-6) ** 2 <= 1


def test_probabilities_as_votes_keep_a_class_that_no_teacher_votes_for():
    risks = 0.4 * expit(2 * ROWS[:, :1] - 2)
    noisy = np.clip(risks + np.random.default_rng(0).normal(0, 0.02, VOTES.shape), 0, 1)
    noisy[0, :3] = np.nan
    probabilities = np.stack([1 - noisy, noisy], axis=2)
    estimate = label_rows(ROWS, probabilities, epsilon=2.0).probabilities[:, 1:]
    assert np.mean((estimate - risks) ** 2) < 0.2 * risks.var()
    assert label_rows(None, probabilities[:2], epsilon=5.0).value.tolist() == [0, 0]


@pytest.mark.parametrize(("cell", "cause"), [([2.0, -1.0], "row 0, column 0.*softmax"), ([1.0, 0, 0], "2 classes")])
def test_invalid_probabilities_are_refused(cell, cause):
    with pytest.raises(pa.InvalidInput, match=cause):
        label_rows(ROWS, np.tile(cell, (*VOTES.shape, 1)))


def test_the_result_has_probabilities_only_with_features():
    result = label_rows(ROWS, epsilon=4.0)
    assert np.abs(result.probabilities[:, 1] - VOTES.mean(axis=1)).mean() < 0.1
    assert np.array_equal(np.argmax(result.to_dict()["probabilities"], axis=1), result.value)
    assert label_rows(None).probabilities is None


def test_a_plan_for_features_prints_no_refusal_unless_it_would_refuse():
    budget = {"classes": [0, 1], "epsilon": 1.0, "delta": 1e-6, "queries": 10_000, "with_features": True}
    assert "won't answer" in repr(pa.plan_majority(pa.Teachers(20, overlap=1), **budget))
    plan = pa.plan_majority(pa.Teachers(200, overlap=1), **budget)
    assert "won't answer" not in repr(plan)
    plan.answer(np.tile(VOTES, 2), features=ROWS)
    assert "won't answer" not in repr(plan) + repr(pa.Plan.from_dict(plan.to_dict()))


def test_a_ledger_and_a_series_pay_for_it(tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=3.0, delta=1e-5)
    label_rows(ROWS, ledger=ledger)
    series = ledger.series("labels", epsilon=2.0, delta=1e-6, releases=1)
    assert np.mean(label_rows(ROWS, budget=series, epsilon=None, delta=None).value == TRUTH) > 0.9
    assert ledger.spent.epsilon == pytest.approx(3)
    with pytest.raises(pa.BudgetExceeded, match="of the series"):
        label_rows(ROWS, budget=series, epsilon=None, delta=None)


@pytest.mark.parametrize(
    ("features", "teachers", "refusal"),
    [
        (ROWS[1:], TEACHERS, "399 rows"),
        (np.empty((400, 0)), TEACHERS, "no columns"),
        (7, TEACHERS, "must be an array"),
        (ROWS, pa.Teachers(100, neighbors="replace", name="models"), "overlap=1"),
    ],
)
def test_a_refusal_costs_nothing(tmp_path, features, teachers, refusal):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=3.0, delta=1e-5)
    with pytest.raises(pa.PrivaggError, match=refusal):
        label_rows(features, teachers=teachers, ledger=ledger)
    assert ledger.spent.epsilon == 0


def test_a_method_that_does_better_without_features_is_kept():
    committee = label_rows(ROWS, teachers=pa.Teachers(100, epsilon=1.0, overlap=1))
    few = label_rows(ROWS[:3], VOTES[:3])
    assert (committee.method, few.method) == ("committee", label_rows(None, VOTES[:3]).method)
    assert all("weren't used" in result.reason for result in (committee, few))


@pytest.mark.slow
def test_the_command_line_reads_features_from_a_file(tmp_path):
    np.save(tmp_path / "votes.npy", VOTES)
    pd.DataFrame(ROWS, columns=list("abc")).to_csv(tmp_path / "rows.csv", index=False)
    flags = "votes.npy --features rows.csv --classes 0,1 --overlap 1 --epsilon 1 --delta 1e-6 --seed 0 --out labels.npy"
    subprocess.run([sys.executable, "-m", "privagg", "vote", *flags.split()], cwd=tmp_path, check=True)
    assert np.mean(np.load(tmp_path / "labels.npy").astype(int) == TRUTH) > 0.9
