"""Categorical columns whose codes are independent of other rows. Proof: docs/proofs/shards.md.

pandas and Polars list a column's categories as they appeared in any record, and Polars does so across the whole
process. A Polars Enum declares its own, and so does an ordered pandas column whose levels aren't sorted. Those are part
of the type and are unchanged. Sorted levels may have been inferred from the records, which pandas doesn't record.
"""

from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from privagg.data.predicates import is_instance

type Categories = dict[int, list[Any]]
"""For each categorical column's index, its categories in the order of their codes."""


def recode_categories(table: Any, known: Categories) -> tuple[Any, Categories]:
    """The table with each column's `known` categories numbered first, and then its other values in sorted order.

    That would put a new level of an ordered column out of order, so it counts as the known level below it.
    """
    if is_instance(table, "polars", "Series") or is_instance(table, "pandas", "Series"):
        frame, categories = recode_categories(table.to_frame(), known)
        return (frame[frame.columns[0]].rename(table.name) if categories else table), categories
    categories = {}
    if is_instance(table, "polars", "DataFrame"):
        for index in [index for index, dtype in enumerate(table.dtypes) if dtype == pl.Categorical]:
            strings = table.to_series(index).cast(pl.String)
            categories[index] = _merge_categories(known.get(index, []), strings.drop_nulls().unique().sort())
            table = table.with_columns(strings.cast(pl.Enum(categories[index])))
    elif is_instance(table, "pandas", "DataFrame"):
        table = table.copy(deep=False)
        for index, dtype in enumerate(table.dtypes):
            if dtype == "category" and not dtype.ordered:
                column = table.iloc[:, index].astype(object).astype("category")
                categories[index] = _merge_categories(known.get(index, []), column.cat.categories)
                table.isetitem(index, column.cat.set_categories(categories[index]))
            elif dtype == "category" and list(dtype.categories) == _infer_levels(dtype.categories):
                categories[index] = known.get(index) or _infer_levels(table.iloc[:, index])
                table.isetitem(index, _round_down_levels(table.iloc[:, index], categories[index]))
    return table, categories


def loses_levels(table: Any, recoded: Any) -> bool:
    """Whether `recode_categories` removed a level from an ordered pandas column."""
    if not is_instance(table, "pandas", "DataFrame", "Series"):
        return False
    dtypes = zip(table.dtypes, recoded.dtypes, strict=True) if table.ndim == 2 else [(table.dtype, recoded.dtype)]
    return any(old == "category" and old.ordered and len(old.categories) > len(new.categories) for old, new in dtypes)


def _infer_levels(values: Any) -> list[Any]:
    """The levels that pandas gives these values."""
    return list(pd.Categorical(np.fromiter(values, object)).categories)


def _round_down_levels(column: Any, levels: list[Any]) -> Any:
    """An ordered column on these levels. A value below them all takes the lowest."""
    ranks = {level: rank for rank, level in enumerate(_infer_levels([*levels, *column.cat.categories]))}
    below = np.searchsorted([ranks[each] for each in levels], [ranks[each] for each in column.cat.categories], "right")
    codes = np.append(np.maximum(below - 1, 0), -1)[column.cat.codes]
    return pd.Categorical.from_codes(codes, levels, ordered=True)


def _merge_categories(known: list[Any], values: Any) -> list[Any]:
    return list(dict.fromkeys([*known, *values]))
