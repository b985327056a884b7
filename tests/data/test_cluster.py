import os
import pickle
import signal
import traceback

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker

import privagg
from privagg import InvalidInput, PrivaggError
from privagg.data.loading import load_dataset, load_rows
from privagg.privacy.noise import Noise
from privagg.voting.inputs.loading import load_votes
from tests.data.containers import column_sums, rows_and_codes

CELLS = np.random.default_rng(0).integers(9, size=(60, 4)).astype(float)
FRAME = pd.DataFrame(CELLS, columns=list("abcd"))
KEYS = np.arange(60) % 7
SECRET = "confidential"


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler(request):
    if "client" in request.fixturenames:
        yield
    else:
        with dask.config.set(scheduler="synchronous"):
            yield


def create_filtered_array(cells):
    padded = da.from_array(np.vstack([np.full((9, 4), -1), cells]), (7, 3))
    return padded[padded[:, 0] >= 0]


COLLECTIONS = {
    "uneven": lambda: da.from_array(CELLS, ((1, 0, 40, 19), 4)),
    "many chunks": lambda: da.from_array(CELLS.astype("u1"), 2),
    "across columns": lambda: da.from_array(CELLS, (25, 1)),
    "unknown sizes": lambda: create_filtered_array(CELLS),
    "unknown width": lambda: da.from_array(CELLS, (25, 2))[:, da.ones(4, dtype=bool, chunks=2)],
    "frame": lambda: dd.from_pandas(FRAME, 4),
    "filtered frame": lambda: dd.from_pandas(pd.concat([FRAME - 99, FRAME], ignore_index=True), 5).query("a >= 0"),
}


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_any_chunking_gives_the_same_rows_and_votes(kind):
    data = COLLECTIONS[kind]()
    before = repr(data)
    rows = load_rows(data)
    assert rows.columns == (tuple("abcd") if "frame" in kind else None)
    assert rows.sum_batches(column_sums).tolist() == [*CELLS.sum(axis=0), 60]
    np.testing.assert_array_equal(rows.to_dense(), CELLS)
    np.testing.assert_array_equal(
        rows.sample_rows(0.15, Noise(1)).to_dense(), CELLS[Noise(1).sample_poisson_subset(60, 0.15)]
    )
    votes, local = load_votes(data, range(9)), load_votes(CELLS, range(9))
    for members in (None, [3, 1]):
        np.testing.assert_array_equal(votes.count_votes(members), local.count_votes(members))
    assert repr(data) == before


@pytest.mark.parametrize(
    ("data", "groups"),
    [
        (dd.from_pandas(FRAME.assign(who=KEYS.astype(str)), 9), "who"),
        (da.from_array(CELLS, (25, 3)), KEYS.astype(str)),
        (da.from_array(CELLS, (30, 4)), [*KEYS[:30].tolist(), *map(str, KEYS[30:])]),
        (create_filtered_array(CELLS), da.from_array(KEYS, 11)),
    ],
)
def test_groups_that_span_partitions(data, groups):
    rows = load_rows(data, groups=groups)
    assert (rows.row_count, rows.column_count, rows.unit) == (7, 4, "group")
    assert sorted(rows.to_dense().tolist()) == sorted(load_rows(CELLS, groups=KEYS).to_dense().tolist())


def test_answers_keep_the_index():
    frame = pd.DataFrame({"t": list("abab")}, index=[2, 3, 5, 8])
    answers = load_votes(dd.from_pandas(frame, 2), "ab").publish_answers(np.array([1, 0, 0, 1])).value
    assert answers.to_dict() == {2: "b", 3: "a", 5: "a", 8: "b"}


def test_answers_stay_aligned_when_partitions_reorder_rows():
    truth, random = pd.Series(np.arange(40) % 2), np.random.default_rng(0)
    frame = dd.from_pandas(pd.DataFrame({"a": truth, "b": truth}), 2)
    votes = load_votes(frame.map_partitions(lambda part: part.sample(frac=1, random_state=random)), [0, 1])
    for members in ([1], None):
        codes = votes.count_votes(members).argmax(axis=1)
        assert votes.publish_answers(codes).value.sort_index().tolist() == truth.tolist()


def test_a_lazy_cell_is_computed_while_reading():
    with pytest.raises(InvalidInput, match="a cell can't be converted") as caught:
        load_rows(da.from_array(np.array(["1", "1", "over 90"], object), 1).astype(float))
    assert "over 90" not in str(caught.value)


def create_unstable_frame(faults):
    """Each partition passes through the functions in `faults` whenever it is computed."""

    def apply_faults(partition):
        for fault in faults:
            partition = fault(partition)
        return partition

    return dd.from_pandas(FRAME, 2).map_partitions(apply_faults, meta=FRAME)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(lambda _: float(SECRET), "can't be converted"), (lambda part: part.assign(a=SECRET), "column 'a' has the type")],
)
@pytest.mark.parametrize(
    "run_pass",
    [
        lambda contributions: contributions.rows.sum_batches(column_sums),
        lambda contributions: contributions.rows.map_batches(column_sums),
        lambda contributions: contributions.rows.sample_rows(0.5, Noise(0)),
        lambda contributions: contributions.rows.to_dense(),
        lambda contributions: contributions.count_units_by_weight(),
    ],
)
def test_failed_pass_quotes_no_cell_and_is_not_invalid_input(run_pass, fault, cause):
    contributions = load_dataset(create_unstable_frame(faults := []), weights="d").contributions
    faults.append(fault)
    with pytest.raises(PrivaggError, match=f"failed after it was loaded: .*{cause}") as caught:
        run_pass(contributions)
    assert not isinstance(caught.value, InvalidInput)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_failed_committee_pass_quotes_no_cell():
    votes = load_votes(create_unstable_frame(faults := []), range(9))
    faults.append(lambda _: float(SECRET))
    with pytest.raises(InvalidInput, match="the votes couldn't be read") as caught:
        votes.count_votes(np.arange(3))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_pickled_keys_are_independent_of_the_partition_where_they_first_occur():
    frame = pd.DataFrame({"a": ["first"] * 300 + ["second"] * 300, "b": "shared", "x": 0.0})
    pickles = set()
    for boundary in (300, 301):
        data = dd.concat([dd.from_pandas(frame[:boundary], 1), dd.from_pandas(frame[boundary:], 1)])
        table = privagg.quantile(data, 0.5, per=["a", "b"], epsilon=10, delta=1e-6, seed=0)
        assert len(table.keys) == 2
        pickles.add(pickle.dumps(table.keys))
    assert len(pickles) == 1


def test_invalid_partitions_are_rejected_while_loading():
    with pytest.raises(InvalidInput, match="column 'note'"):
        load_rows(dd.from_pandas(FRAME.assign(note="x"), 2))
    with pytest.raises(InvalidInput, match="partition 1: row 0, column 1"):
        load_votes(da.from_array(np.array([[0, 1], [1, 7]]), 1), [0, 1])
    with pytest.raises(InvalidInput, match="no rows"):
        load_rows(dd.from_pandas(FRAME, 2).query("a < 0"))
    with pytest.raises(InvalidInput, match="has no group"):
        load_rows(dd.from_pandas(FRAME.assign(who=[np.nan, *KEYS[1:]]), 2), groups="who")


@pytest.fixture(scope="module")
def client():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def skewed_cells():
    """Sorted, so that no partition resembles the whole."""
    cells = np.random.default_rng(1).standard_t(3, (100_000, 10)) + 50
    return cells[np.argsort(cells[:, 0])]


def get_gradient_norm(cells, point):
    offsets = cells - point
    return np.linalg.norm((offsets / np.linalg.norm(offsets, axis=1, keepdims=True)).mean(axis=0))


@pytest.mark.slow
@pytest.mark.parametrize("frame", [False, True])
def test_a_cluster_is_as_accurate_as_memory(client, skewed_cells, frame):
    data = da.from_array(skewed_cells, ((1, 15_000, 49_999, 35_000), 6))
    data = dd.from_dask_array(data, list("abcdefghij")) if frame else data
    norms = [
        [
            get_gradient_norm(skewed_cells, privagg.geometric_median(source, epsilon=1, delta=1e-6, seed=seed).value)
            for seed in range(3)
        ]
        for source in (data.persist(), skewed_cells)
    ]
    assert np.mean(norms[0]) < 2 * np.mean(norms[1]) < 4e-3


@pytest.mark.slow
def test_groups_and_votes_on_a_cluster(client):
    rows = load_rows(dd.from_pandas(FRAME.assign(who=KEYS), 5), groups="who")
    assert sorted(rows.to_dense().tolist()) == sorted(load_rows(CELLS, groups=KEYS).to_dense().tolist())
    frame = FRAME.assign(who=KEYS, key=np.arange(60) % 3)
    inputs = dd.from_pandas(frame, 5), frame
    actual, expected = (load_dataset(data, per="key", groups="who").contributions for data in inputs)
    assert sorted(rows_and_codes(actual.rows)) == sorted(rows_and_codes(expected.rows))
    assert sum(code >= 0 for _, code in rows_and_codes(actual.limit_keys(2, Noise()).rows)) == 14
    votes = np.repeat(np.arange(100) % 2, 5).reshape(100, 5)
    teachers = privagg.Teachers(5, epsilon=0.1, delta=0, overlap=1)
    result = privagg.majority(da.from_array(votes, (30, 2)), teachers, classes=[0, 1], epsilon=0.1, delta=0)
    np.testing.assert_array_equal(result.value, votes[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, "who"])
def test_weighted_table_on_a_cluster_matches_memory(client, groups):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"who": np.arange(20_000) // 4, "key": random.integers(2, size=20_000)})
    frame = frame.assign(x=random.uniform(0, 1, 20_000)).eval("w = 100 * x")
    options = {"per": "key", "groups": groups, "weights": "w", "columns": "x", "epsilon": 5, "delta": 1e-6, "seed": 0}
    for data in (dd.from_pandas(frame, 5), frame):
        np.testing.assert_allclose(privagg.quantile(data, 0.5, **options).value, np.sqrt(0.5), atol=0.02)


def test_sample_over_the_limit_stays_on_the_cluster(monkeypatch):
    monkeypatch.setattr("privagg.data.rows.SAMPLE_BYTES", 100)
    rows = load_dataset(da.from_array(CELLS, 25), weights=np.ones(len(CELLS))).contributions.cap_weights(2.0, Noise())
    sample = rows.sample_rows(1.0, Noise())
    assert type(sample) is type(rows)
    assert (sample.in_memory, sample.sum_weights_by_key().tolist()) == (True, [len(CELLS) / 2])


@pytest.mark.slow
def test_a_worker_killed_mid_run_costs_one_charge(client, skewed_cells, tmp_path):
    path, kill_marker = tmp_path / "budget.db", tmp_path / "death"
    ledger = privagg.Ledger(path, epsilon=3, delta=1e-5)

    def load_block(block):
        """The first task to run after the charge kills its own worker."""
        if block.size and privagg.Ledger(path, epsilon=3, delta=1e-5).spent.epsilon and not kill_marker.exists():
            kill_marker.write_text(get_worker().address)
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    data = da.from_array(skewed_cells, (25_000, 10)).persist().map_blocks(load_block, meta=np.empty((0, 0)))
    result = privagg.geometric_median(data, epsilon=1, delta=1e-6, ledger=ledger)
    assert kill_marker.read_text() not in client.scheduler_info()["workers"]
    assert (ledger.spent.epsilon, ledger.spent.delta) == (1, 1e-6)
    assert get_gradient_norm(skewed_cells, result.value) < 4e-3
