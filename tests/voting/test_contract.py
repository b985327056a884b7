"""What plans, ledgers and series assume of every mechanism. A new method needs a line in SETTINGS."""

import inspect
import json
from dataclasses import replace

import numpy as np
import pytest

import privagg as pa
from privagg.privacy.composition import Cost
from privagg.privacy.gaussian import compute_gaussian_delta
from privagg.voting.mechanisms import MECHANISMS, METHODS, Mechanism

SETTINGS = {
    "committee": {"queries": 4},
    "darrm": {},
    "darrm-reusable": {"queries": 4},
    "subsample": {"classes": [0, 1, 2]},
    "double-subsample": {},
    "randomized-response": {},
    "gnmax": {"queries": 4},
    "lnmax": {"queries": 4, "classes": [0, 1, 2]},
    "confident-gnmax": {"queries": 4},
    "thresholded-gnmax": {"queries": 4, "classes": None},
}
TEACHERS = pa.Teachers(9, 0.1, overlap=7, neighbors="replace", name="models")
pytestmark = pytest.mark.parametrize("method", METHODS)


def make_plan(method, teachers=TEACHERS, **changes):
    options = {"classes": [0, 1], "epsilon": 0.3, "delta": 1e-6} | SETTINGS[method] | changes
    return pa.plan_majority(teachers, method=method, **options)


def make_votes(made):
    return np.tile([0, 1, 1], (made.queries, 3))


def test_mechanism_is_registered_and_declares_use_of_teacher_noise(method):
    kind = type(make_plan(method)._mechanism)
    assert MECHANISMS[kind.kind] is kind
    assert inspect.isabstract(type("Silent", (kind,), {"needs_teacher_noise": Mechanism.needs_teacher_noise}))


def test_mechanism_fits_its_guarantee_and_not_a_smaller_one(method):
    made = make_plan(method)
    mechanism, request = made._mechanism, made._request
    assert made.guarantee.epsilon <= 0.3
    assert made.guarantee.delta <= 1e-6
    assert mechanism.fits_request(request)
    assert not mechanism.fits_request(replace(request, budget=Cost(request.budget.epsilon * 0.9, request.budget.delta)))


def test_mechanism_fits_non_private_teachers_unless_it_needs_their_noise(method):
    made = make_plan(method)
    mechanism, stripped = made._mechanism, replace(made._request, teachers=TEACHERS.without_noise())
    assert mechanism.fits_request(stripped) != mechanism.needs_teacher_noise
    if not mechanism.needs_teacher_noise:
        mechanism.check_loaded(stripped)
    assert made.guarantee.one_off == (mechanism.needs_teacher_noise and not mechanism.paid_teachers)


def test_saved_form_gives_the_same_answers(method):
    made = make_plan(method)
    loaded = pa.Plan.from_dict(json.loads(json.dumps(made.to_dict(), allow_nan=False)))
    assert (loaded._mechanism, loaded.id) == (made._mechanism, made.id)
    fresh = pa.Plan(made._spec)  # `made` and `loaded` share one count of queries
    assert loaded.answer(make_votes(made), seed=3).to_dict() == fresh.answer(make_votes(made), seed=3).to_dict()


def test_a_ledger_has_paid_before_it_decides(method, tmp_path, monkeypatch):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=1, delta=1e-5)
    made, seen = make_plan(method, ledger=ledger), []
    decide_answers = type(made._mechanism).decide_answers
    monkeypatch.setattr(
        type(made._mechanism),
        "decide_answers",
        lambda *arguments: (seen.append(ledger.spent), decide_answers(*arguments))[1],
    )
    made.answer(make_votes(made))
    assert seen == [replace(made.guarantee, one_off=False)]
    assert made.remaining == 0


def test_series_accepts_only_gaussian_mechanisms(method, tmp_path):
    made = make_plan(method)
    cost = made._mechanism.gaussian_cost(made._request)
    assert (cost is not None) == METHODS[method].gaussian
    series = pa.Ledger(tmp_path / "budget.db", epsilon=1, delta=1e-5).series("s", epsilon=1, delta=1e-6, releases=4)
    if cost is None:
        with pytest.raises(pa.InvalidInput, match="a series pays only"):
            make_plan(method, epsilon=None, delta=None, budget=series)
    else:
        assert compute_gaussian_delta(cost.mu, made.guarantee.epsilon) + cost.key_delta <= made.guarantee.delta
        part = make_plan(method, epsilon=None, delta=None, budget=series)
        assert 0.999 * series.mu < part._mechanism.gaussian_cost(part._request).mu <= series.mu
        assert part.answer(make_votes(part)).guarantee == series.total
        assert series.remaining == 3
