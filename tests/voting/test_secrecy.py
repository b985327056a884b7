"""Noise never repeats, and nothing that is handed out holds more of the votes than the answers."""

import gc
import io
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import FunctionType, ModuleType
from unittest.mock import patch
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import privagg as pa
from privagg.voting import process_local
from privagg.voting.inputs.votes import LocalVotes
from privagg.voting.mechanisms import METHODS

pytestmark = pytest.mark.real_keys

TEACHERS = pa.Teachers(12, 0.1, overlap=1, noise="fresh", neighbors="replace", name="tests")
TIED = np.tile([0, 1], (200, 6))
SAMPLERS = [
    ("committee", 2),
    ("committee", 3),
    ("subsample", 3),
    ("darrm", 2),
    ("gnmax", 2),
    ("gnmax", 3),
    ("lnmax", 2),
    ("lnmax", 3),
    ("confident-gnmax", 3),
]


def make_plan(method, classes, teachers=TEACHERS, queries=2000, epsilon=300):
    budget = {"epsilon": epsilon, "delta": 1e-6, "queries": queries}
    labels = None if METHODS[method].free_text else range(classes)
    return pa.plan_majority(teachers, classes=labels, method=method, name="same", seed=0, **budget)


def draw_answers(plans, _, ledger=None):
    np.random.seed(0)  # noqa: NPY002
    return [each.answer(TIED, ledger=ledger).codes.tobytes() for each in plans]


def assert_all_differ(runs):
    assert [len(set(same_plan)) for same_plan in zip(*runs, strict=True)] == [len(runs)] * len(SAMPLERS)


@pytest.fixture
def plans():
    return [make_plan(*sampler) for sampler in SAMPLERS]


def test_threads_and_pickles_draw_fresh_noise(plans):
    runs, frozen = [draw_answers(plans, 0)], pickle.dumps(plans)
    with ThreadPoolExecutor(4) as pool:
        runs += pool.map(partial(draw_answers, plans), range(4))
    assert_all_differ(runs + [draw_answers(pickle.loads(frozen), 0) for _ in range(2)])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_draw_fresh_noise_after_the_parent_has_answered(plans, start, tmp_path):
    runs = [draw_answers(plans, 0, pa.Ledger(tmp_path / "budget.db", epsilon=1e4, delta=0.1))]
    with multiprocessing.get_context(start).Pool(2, keep_and_plan_again, (plans,), maxtasksperchild=1) as pool:
        runs += pool.map_async(kept_answers, range(2), 1).get(120)
        runs += pool.map_async(partial(draw_answers, plans), range(2), 1).get(120)
    assert_all_differ([*runs, draw_answers(plans, 0)])


KEPT = []


def keep_and_plan_again(plans):
    """A forked worker inherits these plans without a pickle, and the state of a solver that has run."""
    KEPT[:] = plans
    make_plan("darrm", 2, pa.Teachers(12))


def kept_answers(task):
    return draw_answers(KEPT, task)


@pytest.mark.parametrize(("method", "classes"), SAMPLERS[:-1])
def test_each_block_of_queries_has_independent_noise_and_a_seed_repeats_them_all(monkeypatch, method, classes):
    monkeypatch.setattr("privagg.voting.mechanisms.base._BLOCK_CELLS", 50 * classes)
    made = make_plan(method, classes)
    seeded, again, *private = (made.answer(TIED, seed=seed).codes for seed in (1, 1, None, None))
    assert np.array_equal(seeded, again)
    assert len({block.tobytes() for block in np.reshape([seeded, *private], (12, 50))}) == 12


def collect_values(root):
    """Every number, text and array that can be reached, including the whole of any array behind a view."""
    result, seen, waiting = [], set(), [root]
    while waiting:
        item = waiting.pop()
        if isinstance(item, int | float | str | bytes | np.generic):
            result.append(repr(item))
        elif id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            if isinstance(item, np.ndarray):
                result.append(repr(item.tolist()))
                waiting.append(item.base)
            waiting += gc.get_referents(item)
    return result


def collect_traces(method, classes, votes):
    teachers = pa.Teachers(12, 0.1, overlap=1, noise="fixed" if method == "darrm-reusable" else "fresh")
    with patch.object(process_local, "uuid4", return_value=UUID(int=0)):
        made = make_plan(method, classes, teachers, queries=2, epsilon=100)
    result = made.answer(votes, seed=0)
    displayed = [(repr(each), each._repr_html_(), each.to_dict()) for each in (result, made)]
    return collect_values([result, made, pickle.dumps(result), pickle.dumps(made), displayed])


@pytest.mark.parametrize(("method", "classes"), [*((method, 2) for method in METHODS), ("committee", 3), ("gnmax", 3)])
def test_votes_that_get_the_same_answers_leave_the_same_traces(method, classes):
    unanimous = np.repeat([[0.0], [1.0]], 12, axis=1)
    divided = unanimous.copy()
    divided[:, :2] = [[1, np.nan], [0, 0]]
    first, second = (collect_traces(method, classes, pd.DataFrame(votes)) for votes in (unanimous, divided))
    assert first == second


def test_a_plot_shows_only_the_answers_and_keeps_no_votes(monkeypatch):
    secrets, tally = [], LocalVotes.count_votes

    def spy_tally(table, members):
        counts = tally(table, members)
        secrets.extend(map(weakref.ref, (table, table._cells, counts)))
        return counts

    monkeypatch.setattr(LocalVotes, "count_votes", spy_tally)
    plans = {yes: make_plan("darrm", 2) for yes in (9, 12)}
    kept = [(made.answer([1] * yes + [0] * (12 - yes), seed=0).plot(), made.plot()) for yes, made in plans.items()]
    gc.collect()
    assert [secret() for secret in secrets] == [None] * 6
    for figures in zip(*kept, strict=True):
        first, second = pictures = io.BytesIO(), io.BytesIO()
        for figure, picture in zip(figures, pictures, strict=True):
            figure.savefig(picture, format="raw", dpi=40)
        assert first.getvalue() == second.getvalue()
