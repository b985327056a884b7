import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privagg import InvalidInput
from privagg.voting.inputs.loading import load_votes
from privagg.voting.inputs.tallies import to_dense
from tests.data.containers import CONTAINERS, CONVERTED

KINDS = {kind: make for kind, make in (CONTAINERS | CONVERTED).items() if kind not in ("csr", "coo")}


def compute_tally(votes, members=None):
    return to_dense(votes.count_votes(members), len(votes.classes.labels)).tolist()


def count_directly(cells, classes):
    return [[list(row).count(label) for label in classes] for row in cells]


@pytest.mark.parametrize("classes", [2, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_every_container_gives_the_same_tally(kind, classes, monkeypatch):
    monkeypatch.setattr("privagg.voting.inputs.votes._BLOCK_BYTES", 64)
    labels = list(range(classes))[::-1]
    cells = np.random.default_rng(0).integers(classes, size=(20, 5)).astype(float)
    votes = load_votes(KINDS[kind](cells), labels)
    assert (votes.queries, votes.teachers) == (20, 5)
    assert compute_tally(votes) == count_directly(cells, labels)
    assert compute_tally(votes, [4, 1]) == count_directly(cells[:, [4, 1]], labels)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
@pytest.mark.parametrize("teachers", [127, 128, 255, 256, 300, 70_000])
def test_agreeing_narrow_votes_do_not_wrap(dtype, teachers):
    assert compute_tally(load_votes(np.ones((1, teachers), dtype), [0, 1])) == [[0, teachers]]


@given(
    st.sampled_from([2, 3, 5, 13, 64, 65, 120]),
    st.sampled_from([(0, 1), (1, 1), (-3, 1), (0, 2)]),
    st.sampled_from(["i1", "i2", "i8", ">i4", "f4"]),
    st.sampled_from([1, 7, 300]),
    st.sampled_from("CF"),
)
def test_any_numbering_type_and_layout_gives_the_plain_count(classes, numbering, dtype, teachers, order):
    random = np.random.default_rng(classes)
    labels = random.permutation(np.arange(numbering[0], 128, numbering[1])[:classes]).tolist()
    cells = np.array(random.choice(labels, (6, teachers)), dtype, order=order)
    members = random.permutation(teachers)[: 1 + teachers * 6 // 7]
    assert compute_tally(load_votes(cells, labels)) == count_directly(cells, labels)
    assert compute_tally(load_votes(cells, labels), members) == count_directly(cells[:, members], labels)


@given(st.lists(st.lists(st.sampled_from(["no", "yes", 3, None]), min_size=4, max_size=4), min_size=1, max_size=6))
def test_mixed_labels_and_gaps(cells):
    for votes in (cells, pd.DataFrame(cells, dtype=object)):
        assert compute_tally(load_votes(votes, ["no", "yes", 3])) == count_directly(cells, ["no", "yes", 3])


@pytest.mark.parametrize(
    ("votes", "classes", "tally"),
    [
        (np.array([" Yes", "NO ", "yes", "", "#N/A"]), ["no", "yes"], [1, 2]),
        (np.array([b"no", b"yes", b"YES"]), ["no", "yes"], [1, 2]),
        (["a", "A", " A"], ["a", "A"], [1, 2]),
        (["NA", "EU", "na", None], ["EU", "NA"], [1, 2]),
        (["0", "1.0", "TRUE"], [0, 1], [1, 2]),
        (np.array([0, 1, 1]), ["0", "1"], [1, 2]),
        (np.array([False, True, True]), ["false", "true"], [1, 2]),
        (np.array([0, np.nan, 1, 1]), [False, True], [1, 2]),
        (np.array([0.1, 0.2, 0.2], np.float32), [0.1, 0.2], [1, 2]),
        (np.array([0.1, 0.2, 0.2]), ["0.1", "0.2"], [1, 2]),
        (np.array([0, 1, 1], np.uint8), [0, 1, -1, 256, 0.5], [1, 2, 0, 0, 0]),
        (np.array([-5, 10**9, 10**9]), [-5, 10**9, *range(20)], [1, 2] + [0] * 20),
        (np.array([0.5, np.nan, 3, 3]), [0.5, *range(3, 23)], [1, 2] + [0] * 19),
        (np.ma.masked_array([0, 1, 1, 7], [0, 0, 0, 1]), [0, 1], [1, 2]),
        (pd.DataFrame([[0, 1, 1, None]], dtype="Int64"), [0, 1], [1, 2]),
        (pd.DataFrame([["a", "b", "b", None]], dtype=pd.CategoricalDtype(["unused", "a", "b"])), "ab", [1, 2]),
        (pl.DataFrame({"p": [False], "q": [1], "r": ["1"], "s": [None]}), [0, 1], [1, 2]),
        (pa.table({"p": [False], "q": [1], "r": ["1"], "s": [None]}), [0, 1], [1, 2]),
    ],
)
def test_spellings_and_missing_votes(votes, classes, tally):
    assert compute_tally(load_votes(votes, classes)) == [tally]


@pytest.mark.parametrize(
    ("votes", "classes", "location"),
    [
        (np.array([[0, 1], [1, 77]]), [0, 1], "row 1, column 1"),
        (np.array([[0, 1], [77, 1]]), range(20), "row 1, column 0"),
        (np.array([[np.nan, np.inf]]), [0, 1], "row 0, column 1"),
        (np.array([[0, 255]], np.uint8), [0, -1], "row 0, column 1"),
        (np.array([[False, True]]), [0, 2], "row 0, column 1"),
        (np.array([[0.0, 2048]], np.float16), [0, 2049], "row 0, column 1"),
        ([["ab", "AB"]], ["ab", "Ab"], "row 0, column 1"),
        ([["a", {77}]], "ab", "row 0, column 1"),
        (pd.DataFrame({"t": ["a", "77"]}), "ab", "row 1 of column 't'"),
    ],
)
@pytest.mark.parametrize("members", [None, [0]])
def test_an_undeclared_label_is_located_and_not_quoted(votes, classes, location, members):
    with pytest.raises(InvalidInput, match=location) as caught:
        load_votes(votes, classes).count_votes(members)
    assert "77" not in str(caught.value)


def test_answers_keep_the_kind_of_the_frame_and_its_index():
    columns = {"t": ["a", "b", "a"]}
    for codes, labels in (([1, 0, 1], ["b", "a", "b"]), ([1, -1, 0], ["b", None, "a"])):
        codes = np.array(codes)
        assert load_votes([["a"]] * 3, "ab").publish_answers(codes).value.tolist() == labels
        assert load_votes(pl.DataFrame(columns), "ab").publish_answers(codes).value.to_list() == labels
        assert load_votes(pa.table(columns), "ab").publish_answers(codes).value.to_pylist() == labels
        series = load_votes(pd.DataFrame(columns, index=[7, 5, 9]), "ab").publish_answers(codes).value
        assert series.dropna().to_dict() == {at: label for at, label in zip([7, 5, 9], labels, strict=True) if label}


@pytest.mark.parametrize("classes", [[1, "a"], [(1, 2), (3, 4)], [2**63, -1], [False, True]])
def test_answers_are_the_labels_as_declared(classes):
    answers = load_votes([[None]], classes).publish_answers(np.array([0, 1])).value.tolist()
    assert [(type(answer), answer) for answer in answers] == [(type(label), label) for label in classes]


def test_votes_read_with_other_classes_are_refused():
    with pytest.raises(InvalidInput, match="other classes"):
        load_votes(load_votes([["a"]], "ab"), "ba")
