import copy
import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import privagg as pa
from privagg.voting import process_local, saved
from privagg.voting.mechanisms import MECHANISMS

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("*.json"))
TEACHERS = pa.Teachers(11, 0.1, 1e-6, neighbors="replace", name="models")
SPLIT = np.tile([0, 1], (200, 6))[:, :11]


def make_plan(method="gnmax", teachers=TEACHERS, **changes):
    one_off = method in ("darrm", "subsample", "double-subsample", "randomized-response")
    arguments = {"classes": [0, 1], "epsilon": 0.3, "delta": 1e-5, "queries": 1 if one_off else 200}
    return pa.plan_majority(teachers, method=method, **arguments | changes)


@pytest.fixture
def ledger(tmp_path):
    return pa.Ledger(tmp_path / "budget.db", epsilon=1, delta=1e-4)


def test_threads_and_copies_share_one_count():
    original = make_plan(queries=50)

    def answered(made):
        try:
            return len(made.answer(SPLIT[:3]).value)
        except pa.BudgetExceeded:
            return 0

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(answered, [original, copy.copy(original), copy.deepcopy(original)] * 20)) == 48
    assert original.remaining == 2


def test_a_pickle_and_a_file_share_the_count_in_one_process(tmp_path):
    original = make_plan()
    original.save(tmp_path / "plan.json")
    frozen = pickle.dumps(original)
    original.answer(SPLIT[:50])
    twins = [pickle.loads(frozen), pa.Plan.load(tmp_path / "plan.json"), original]
    assert len({twin.answer(SPLIT[:50]).codes.tobytes() for twin in twins}) == 3
    assert {(twin.id, twin.remaining) for twin in twins} == {(original.id, 0)}


def answer_or_refuse(plan, ledger):
    try:
        return len(plan.answer(SPLIT[:150], ledger=ledger).value)
    except pa.PrivaggError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_copy_in_another_process_answers_only_with_a_ledger(ledger, start):
    original = make_plan()
    pickle.dumps(original)  # a forked process inherits the exported counter
    tasks = [(original, None), (original, ledger), (original, ledger), (make_plan("committee", queries=None), None)]
    with multiprocessing.get_context(start).Pool(1) as pool:
        without_ledger, first, second, unlimited = pool.starmap(answer_or_refuse, tasks)
    assert "ledger= is required" in without_ledger
    assert (first, unlimited) == (150, 150)
    assert "the plan has 50" in second


def test_a_file_from_another_process_answers_only_with_a_ledger(ledger):
    content = make_plan().to_dict()
    with patch.dict(process_local._exported, clear=True):
        loaded = pa.Plan.from_dict(content)
        assert "ledger= is required" in answer_or_refuse(pickle.loads(pickle.dumps(loaded)), None)
        assert "ledger= is required" in answer_or_refuse(pa.Plan.from_dict(loaded.to_dict()), None)
    assert answer_or_refuse(loaded, ledger) == 150


def test_a_seed_repeats_the_answers_and_is_reported():
    first, second = (make_plan().answer(SPLIT, seed=4) for _ in range(2))
    assert first.to_dict() == second.to_dict()
    assert "NOT PRIVATE" in repr(first)


@pytest.mark.parametrize(
    ("votes", "options"),
    [
        (SPLIT[:, :10], {}),
        (SPLIT.T, {}),
        (SPLIT[None], {}),
        (SPLIT[:0], {}),
        (SPLIT * 2, {}),
        (SPLIT + np.inf, {}),
        (None, {}),
        (SPLIT, {"seed": -1}),
        (SPLIT, {"ledger": "budget.db"}),
    ],
)
@pytest.mark.parametrize("method", ["committee", "gnmax"])
def test_bad_input_uses_nothing(ledger, method, votes, options):
    made = make_plan(method)
    with pytest.raises(pa.InvalidInput, match=next(iter(options), "votes")):
        made.answer(votes, **{"ledger": ledger} | options)
    assert (made.remaining, ledger.spent.epsilon) == (200, 0)


def test_a_ledger_charges_once_and_holds_every_pickle_to_one_count(ledger):
    original = make_plan()
    frozen = pickle.dumps(original)
    original.answer(SPLIT[:150], ledger=ledger)
    thawed = pickle.loads(frozen)
    with pytest.raises(pa.BudgetExceeded, match="the plan has 50"):
        thawed.answer(SPLIT[:51], ledger=ledger)
    assert thawed.remaining == 50
    thawed.answer(SPLIT[:50], ledger=ledger)
    assert ledger.spent.epsilon == 0.3


def test_only_a_name_and_the_same_content_make_one_plan():
    assert make_plan().id != make_plan().id
    assert make_plan(name="june").id == make_plan(name="june").id != make_plan(name="june", queries=201).id
    assert make_plan("committee", name="june", seed=1).id != make_plan("committee", name="june", seed=2).id


def test_results_and_plans_have_summaries_and_plots():
    made = make_plan(classes=["<b>", "$x$"])
    result = made.answer(np.where(SPLIT, "<b>", "$x$"))
    assert "<b>" not in result._repr_html_()
    assert "200, with 0 left" in repr(made)
    assert made.plot().axes[0].lines[0].get_ydata().tolist() == made.curve.tolist()
    assert sum(bar.get_width() for bar in result.plot().axes[0].patches) == 200


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_version_1_plans_open_with_the_same_id(path, tmp_path):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=1000, delta=0.1)
    content, loaded = json.loads(path.read_text()), pa.Plan.load(path, ledger=ledger)
    assert (loaded.id, loaded.guarantee.to_dict()) == (content["id"], content["guarantee"])
    assert len(loaded.answer([[(loaded.classes or ["any"])[0]] * 5] * loaded.remaining).value) == content["queries"]


def test_every_kind_of_mechanism_has_a_fixture():
    assert {json.loads(path.read_text())["mechanism"]["kind"] for path in FIXTURES} == set(MECHANISMS)


PLAIN = [0] * 6 + [2**53] * 6


@pytest.mark.parametrize(
    ("method", "section", "edit"),
    [
        ("darrm", "mechanism", {"chances": PLAIN}),
        ("darrm", "mechanism", {"chances": [0] * 12}),
        ("darrm", "mechanism", {"step": [5, 0.1]}),
        ("darrm", "mechanism", {"uses_teacher_noise": False}),
        ("darrm", "guarantee", {"epsilon": 0.2}),
        ("darrm", "guarantee", {"one_off": False}),
        ("darrm", "teachers", {"noise": "shared"}),
        ("darrm", None, {"queries": 2}),
        ("darrm-reusable", None, {"queries": 201}),
        ("committee", "mechanism", {"members": [0, 1, 2, 3]}),
        ("committee", "mechanism", {"members": [0, 1, 2, 3], "size": 4}),
        ("committee", "mechanism", {"members": [0, 0, 0]}),
        ("committee", "mechanism", {"members": None}),
        ("committee", "teachers", {"noise": "fresh"}),
        ("gnmax", "mechanism", {"mu": 0.1}),
        ("gnmax", None, {"queries": None}),
        ("lnmax", "mechanism", {"epsilon": 0.1}),
        ("confident-gnmax", "mechanism", {"max_answers": 101}),
    ],
)
def test_no_edit_weakens_a_plan_even_with_a_matching_id(monkeypatch, method, section, edit):
    content = make_plan(method).to_dict()
    monkeypatch.setattr(saved.PlanSpec, "id", content["id"])
    pa.Plan.from_dict(content)
    (content[section] if section else content).update(edit)
    with pytest.raises(pa.InvalidInput, match="edited"):
        pa.Plan.from_dict(content)


def test_another_committee_cannot_keep_the_id_that_a_ledger_paid_for():
    content = make_plan("committee").to_dict()
    content["mechanism"]["members"] = sorted((member + 1) % 11 for member in content["mechanism"]["members"])
    with pytest.raises(pa.InvalidInput, match="its id"):
        pa.Plan.from_dict(content)


@pytest.mark.parametrize("junk", [None, "x", -1, [], {}, [[1]], 1e999, 10**400])
def test_invalid_value_in_any_field_is_a_clear_error(junk):
    content = make_plan("darrm").to_dict()
    for field in set(content) - {"expected_error", "answered"}:
        with pytest.raises(pa.InvalidInput, match=r"edited|isn't a saved plan|has version"):
            pa.Plan.from_dict(content | {field: junk})


def test_files_that_cannot_be_used(tmp_path):
    (tmp_path / "cut.json").write_text('{"format": ')
    for path in (tmp_path / "cut.json", tmp_path / "absent.json", tmp_path, None):
        with pytest.raises(pa.InvalidInput, match=r"isn't a saved plan|can't read|needs the path"):
            pa.Plan.load(path)
    with pytest.raises(pa.InvalidInput, match="can't write"):
        make_plan().save(tmp_path / "absent" / "plan.json")


@pytest.mark.slow
def test_a_vote_imports_no_heavy_library():
    code = (
        "import sys, privagg as pa; pa.majority([[0, 1, 1]], pa.Teachers(3), classes=[0, 1], epsilon=1, delta=1e-6);"
        "print(*{'scipy', 'numba', 'polars', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
