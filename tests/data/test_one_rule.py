"""Whatever one person's cells hold, the input is refused or everyone else is read exactly as without them.

Each container infers its types from all the cells, as users' code does, so one cell may switch a type or a layout.
Adding a person covers removing and replacing one too.
"""

from collections import Counter
from contextlib import suppress
from datetime import date
from decimal import Decimal
from random import Random

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from privagg import InvalidInput
from privagg.data.loading import load_dataset, load_rows
from privagg.privacy.noise import Noise
from privagg.voting.inputs.loading import load_votes
from tests.data.containers import partition_frames, rows_and_codes

NUMBERS = [0, 1, -0.0, 0.1, 1.0, True, 2**53 + 1, 1e308, 5e-324, np.inf, np.nan, None, Decimal("0.1234567891234567891")]
ANYTHING = [*NUMBERS, pd.NA, np.float32(0.1), 10**400, "1", "", 1j, date(2020, 1, 1)]
USUAL = [[0.1, 1 / 3, 7.7], [3, -(2**53) - 3, 2**62], [True, False], [Decimal("1.1"), Decimal("12345678.91")]]


def to_columns(rows):
    return {f"c{column}": list(cells) for column, cells in enumerate(zip(*rows, strict=True))}


def split_columns(rows):
    return map(to_columns, (rows[:5], rows[5:]))


ARRAYS = {
    "list": list,
    "array": np.array,
    "sparse": lambda rows: scipy.sparse.csr_array(np.array(rows, float)),
    "dask array": lambda rows: da.from_array(np.array(rows), (5, -1)),
}
FRAMES = {
    "pandas": lambda rows: pd.DataFrame(to_columns(rows)),
    "pandas, nullable": lambda rows: pd.DataFrame({name: pd.array(cells) for name, cells in to_columns(rows).items()}),
    "polars": lambda rows: pl.DataFrame(to_columns(rows)),
    "polars, chunks": lambda rows: pl.concat(
        map(pl.DataFrame, split_columns(rows)), how="vertical_relaxed", rechunk=False
    ),
    "arrow": lambda rows: pa.table(to_columns(rows)),
    "dask frame": lambda rows: partition_frames(map(pd.DataFrame, split_columns(rows))),
}
CONTAINERS = ARRAYS | FRAMES


def create_plain_job(kind):
    def draw_case(random):
        usual = random.choices(USUAL, k=2)
        others = [[random.choice(values) for values in usual] for _ in range(8)]
        return others, [[random.choice(ANYTHING), random.choice(usual[1])]]

    return draw_case, CONTAINERS[kind], lambda data: rows_and_codes(load_rows(data))


def create_votes_job(kind):
    def draw_case(random):
        return [random.choices([0, 1], k=2) for _ in range(8)], [[random.choice(NUMBERS), 1]]

    return draw_case, CONTAINERS[kind], lambda data: load_votes(data, [0, 1]).count_votes().tolist()


def create_keyed_job(kind, per=True):
    """A row is a person, perhaps a key, and a number."""

    def draw_case(random):
        others = [[person % 3, *random.choices([0, 1], k=per), random.choice(USUAL[0])] for person in range(8)]
        person = random.choice([9, 9.0, 9.5, Decimal(9)])
        return others, [[person, *random.choices(NUMBERS, k=per + 1)] for _ in range(random.randint(1, 3))]

    def create_input(rows):
        if kind in FRAMES:
            return FRAMES[kind](rows), {"groups": "c0", "per": "c1"}
        privacy_ids, keys = (np.array([row[column] for row in rows]) for column in (0, 1))
        return ARRAYS[kind]([row[-1:] for row in rows]), {"groups": privacy_ids, "per": keys}

    def read_input(arguments):
        data, options = arguments
        if not per:
            return rows_and_codes(load_rows(data, groups=options["groups"]))
        dataset = load_dataset(data, **options)
        return [
            (row, dataset.keys[code]) for row, code in rows_and_codes(dataset.contributions.limit_keys(3, Noise()).rows)
        ]

    return draw_case, create_input, read_input


def create_grouped_job(kind):
    return create_keyed_job(kind, per=False)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(
    ("kind", "job"),
    [
        pytest.param(kind, job, marks=[pytest.mark.slow] * ("dask" in kind))
        for kind in CONTAINERS
        for job in (create_plain_job, create_votes_job, create_grouped_job, create_keyed_job)
        if (kind, job) != ("sparse", create_votes_job)
    ],
)
def test_one_person_changes_no_one_else(kind, job):
    (draw_case, create_input, read_input), random, compared = job(kind), Random(0), 0
    for _ in range(40):
        others, added = draw_case(random)
        combined = list(others)
        for row in added:
            combined.insert(random.randint(0, len(combined)), row)
        try:
            neighbours = create_input(others), create_input(combined)
        except TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError, pa.ArrowException:
            continue  # the container itself can't hold these cells
        with suppress(InvalidInput), dask.config.set(scheduler="synchronous"):
            before, after = (Counter(map(repr, read_input(data))) for data in neighbours)
            assert not before - after, combined
            assert 1 <= (after - before).total() <= (len(added) if job is create_keyed_job else 1)
            compared += 1
    assert compared >= 4
