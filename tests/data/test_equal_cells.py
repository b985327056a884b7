"""A cell that equals others but differs from them changes neither how they are read nor the result's schema."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from itertools import permutations
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from privagg import InvalidInput
from privagg.data.loading import load_dataset
from privagg.voting.inputs.loading import load_votes
from tests.data.containers import partition_frames, rows_and_codes


class CaselessText(str):
    def __eq__(self, other):
        return isinstance(other, str) and self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


REPEATED_HOUR = [datetime(2026, 11, 1, hour, tzinfo=UTC).astimezone(ZoneInfo("America/New_York")) for hour in (5, 6)]
EQUAL_CELLS = {
    "repeated hour": REPEATED_HOUR,
    "tuples": [(time, 1) for time in REPEATED_HOUR],
    "ones": [1, 1.0, True, Decimal("1.00"), Fraction(1), np.float32(1), IntEnum("Level", "LOW").LOW, 1 + 0j],
    "zeros": [0, -0.0, False, Decimal("-0")],
    "text": ["yes", CaselessText("YES")],
}
COLUMNS = {
    "list": list,
    "pandas": lambda cells: pd.Series(cells, dtype=object),
    "polars": lambda cells: pl.Series(cells, dtype=pl.Object),
}


def read_keys(column):
    dataset = load_dataset(np.arange(len(column)), per=column)
    return [(dataset.names, repr(dataset.keys[code])) for _, code in rows_and_codes(dataset.contributions.rows)]


@pytest.mark.parametrize("container", COLUMNS)
@pytest.mark.parametrize("kind", EQUAL_CELLS)
def test_equal_cell_changes_no_other_key(kind, container):
    compared = 0
    for added, usual in permutations(EQUAL_CELLS[kind], 2):
        with suppress(InvalidInput):
            assert read_keys(COLUMNS[container]([added, usual]))[1:] == read_keys(COLUMNS[container]([usual]))
            compared += 1
    assert compared >= 2


@pytest.mark.parametrize("container", ["list", "pandas", "polars"])
@pytest.mark.parametrize("kind", ["ones", "zeros", "text"])
def test_equal_cell_changes_no_other_vote(kind, container):
    def count_last_row(cells):
        votes = [[cell] for cell in cells] if container == "list" else COLUMNS[container](cells)
        return load_votes(votes, [0, 1, "yes", "YES"]).count_votes()[-1].tolist()

    for added, usual in permutations(EQUAL_CELLS[kind], 2):
        assert count_last_row([added, usual]) == count_last_row([usual])


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: partition_frames([frame[:2], frame[2:]])])
def test_privacy_id_is_its_canonical_value(wrap):
    """The first two are equal but different instants. The last two are unequal but the same instant."""
    ids = pd.Series([*REPEATED_HOUR, REPEATED_HOUR[1].astimezone(UTC)], dtype=object)
    rows = load_dataset(wrap(pd.DataFrame({"who": ids, "x": [1, 2, 4]})), groups="who").contributions.rows
    assert Counter(rows.to_dense()[:, 0]) == {1: 1, 3: 1}
    assert rows.unit_count == 2


@pytest.mark.parametrize("container", [list, lambda cells: np.fromiter(cells, object), COLUMNS["pandas"]])
@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize("usual", [("US", 2020), "US", None])
@pytest.mark.parametrize("added", [None, np.nan, "US", ("US",), ("US", None), (None, None), ("US", 2020, 1), ()])
def test_one_key_does_not_change_the_key_columns(container, index, usual, added):
    expected, keys = load_dataset([1, 2], per=container([usual] * 2)).names, [usual] * 2
    keys.insert(index, added)
    try:
        actual = load_dataset([1, 2, 3], per=container(keys)).names
    except InvalidInput as error:
        actual = expected if "differs in length" in str(error) else error
    assert actual == expected
