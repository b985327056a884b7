"""Refuses the ways in which one record could reach every teacher before it is sharded. Proof: docs/proofs/shards.md."""

import contextlib
import inspect
import math
from collections import Counter
from collections.abc import Iterator
from numbers import Number, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, PolynomialFeatures
from sklearn.utils import get_tags

from privagg.data.predicates import is_instance, is_missing
from privagg.errors import InvalidInput
from privagg.integrations.sklearn import inputs

_TRIAL_ROWS = 8
_FREEZE_HINT = "fit it on public rows and wrap it in FrozenEstimator"


def check_preceding_steps(owner: str, alternative: str | None = None) -> None:
    """Refuse a Pipeline that is fitting `owner`, if a step in front learns from the records or mixes them.

    `alternative` is a remedy that the message offers besides freezing the step.
    """
    hint = _FREEZE_HINT if alternative is None else f"{alternative}, or {_FREEZE_HINT}"
    for pipeline, records in _find_calling_pipelines():
        for _, step in pipeline.steps[:-1]:
            if stateful := _find_stateful_steps(step):
                raise InvalidInput(
                    f"{type(stateful[0]).__name__}, before {owner} in a Pipeline, learns from all private rows, "
                    f"so one row could change all the others: {hint}"
                )
        if len(pipeline.steps) > 1 and _mixes_rows(pipeline[:-1], records):
            raise InvalidInput(
                f"a step before {owner} in a Pipeline gives a row another result beside other rows, "
                f"so one row could change all the others: {hint}"
            )


def check_inferred_types(estimator: Any, table: Any) -> None:
    """Refuse a column whose type one record may have decided, where the teachers would notice.

    Readers infer types: one "?" turns a column of numbers into text, and one missing value turns integers into floats.
    """
    if hasattr(table, "columns"):
        names, dtypes = list(table.columns), list(table.dtypes)
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        names, dtypes = list(range(table.shape[1])), [table.dtype.name] * table.shape[1]
    else:
        return
    selectors = [selector for part in list_estimators(estimator) for selector in _get_type_selectors(part)]
    for index, column in inputs.get_discrete_columns(table).items():
        is_text = str(dtypes[index]).lower().startswith(("object", "str", "large_str"))
        if is_text and _is_mostly_numeric(column, bool(selectors)):
            raise InvalidInput(
                f"column {names[index]!r} is text or objects, but mostly holds numbers, so one malformed cell "
                "may have changed it for every teacher: convert it to numbers, as with "
                "pd.to_numeric(column, errors='coerce'), or to a category"
            )
    if is_instance(table, "pandas", "DataFrame"):
        empty = table.iloc[:0]
        for index, dtype in enumerate(empty.dtypes):
            if isinstance(dtype, np.dtype) and (fallback_type := {"i": float, "u": float, "M": str}.get(dtype.kind)):
                other = empty.copy()
                other.isetitem(index, empty.iloc[:, index].astype(fallback_type))
                if any(list(selector(empty)) != list(selector(other)) for selector in selectors):
                    raise InvalidInput(
                        f"a column selector picks {table.columns[index]!r} by a type that one missing or malformed "
                        "cell would change for every teacher: select by name, or select all numeric types"
                    )


def list_estimators(estimator: Any) -> list[Any]:
    """A scikit-learn estimator and those nested in it."""
    nested = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else ()
    return [part for part in (estimator, *nested) if isinstance(part, BaseEstimator)]


def _find_calling_pipelines() -> Iterator[tuple[Any, Any]]:
    """Each Pipeline whose fitting led here, with its records. scikit-learn doesn't expose earlier steps."""
    frame = inspect.currentframe()
    while frame is not None:
        is_fitting = frame.f_code.co_name in ("fit", "fit_predict", "fit_transform")
        if is_fitting and isinstance(caller := frame.f_locals.get("self"), Pipeline):
            yield caller, frame.f_locals.get("X")
        frame = frame.f_back


def _find_stateful_steps(step: Any) -> list[Any]:
    """The parts of a step whose fitted state may depend on the rows."""
    if isinstance(step, Pipeline):
        inner = [part for _, part in step.steps]
    elif isinstance(step, FeatureUnion):
        inner = [part for _, part in step.transformer_list]
    elif isinstance(step, ColumnTransformer) and not _get_type_selectors(step):
        inner = [*(part for _, part, _ in step.transformers), step.remainder]
    else:
        return [] if _is_stateless(step) else [step]
    return [learner for part in inner for learner in _find_stateful_steps(part)]


def _is_stateless(step: Any) -> bool:
    if step is None or isinstance(step, str | FrozenEstimator | PolynomialFeatures):
        return True
    if isinstance(step, OneHotEncoder | OrdinalEncoder):
        return not isinstance(step.categories, str) and step.min_frequency is None and step.max_categories is None
    if isinstance(step, SimpleImputer):
        return bool(step.strategy == "constant" and step.keep_empty_features and not step.add_indicator)
    return isinstance(step, BaseEstimator) and not get_tags(step).requires_fit


def _mixes_rows(steps: Any, records: Any) -> bool:
    """Whether a row's output depends on the other rows, as under `lambda X: X - X.mean()`."""

    def transform_rows(indices: inputs.Indices) -> Any:
        rows = inputs.take_rows(inputs.to_table(records), indices)
        for _, step in steps.steps:
            rows = rows if step is None or isinstance(step, str) else step.transform(rows)
        return inputs.to_table(rows)

    with contextlib.suppress(Exception):  # an error is inconclusive
        all_rows = np.arange(inputs.count_rows(records))
        full_output = transform_rows(all_rows)
        incomplete = np.setdiff1d(all_rows, inputs.find_complete_rows(inputs.to_table(records)))  # may be imputed
        samples = [group[:: 1 + len(group) // _TRIAL_ROWS] for group in (all_rows, incomplete)]
        for trial in (all_rows[::2], *np.concatenate(samples)[:, None]):
            with contextlib.suppress(Exception):
                if not are_equal(transform_rows(trial), inputs.take_rows(full_output, trial)):
                    return True
    return False


def are_equal(first: Any, second: Any) -> bool:
    """Whether two tables hold the same cells, up to rounding."""
    if sparse.issparse(first) and sparse.issparse(second) and first.shape == second.shape:
        first, second = first.tocsr().sorted_indices().data, second.tocsr().sorted_indices().data
    if np.shape(first) != np.shape(second):
        return False
    try:  # a matrix product rounds differently in a batch of another size
        return np.allclose(np.asarray(first, float), np.asarray(second, float), 1e-4, 1e-5, equal_nan=True)
    except TypeError, ValueError:
        cells = zip(np.asarray(first, object).flat, np.asarray(second, object).flat, strict=True)
        return all(str(one) == str(other) or _are_close(one, other) for one, other in cells)


def _are_close(first: Any, second: Any) -> bool:
    """A row alone may hold an int or None where a whole column holds a float or NaN."""
    if isinstance(first, Real) and isinstance(second, Real):
        return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-5)
    return is_missing(first) and is_missing(second)


def _get_type_selectors(part: Any) -> list[Any]:
    """The functions by which a ColumnTransformer picks columns, unless they are known to go by name."""
    if not isinstance(part, ColumnTransformer):
        return []
    selectors = [columns for _, _, columns in part.transformers if callable(columns)]
    return [each for each in selectors if getattr(each, "dtype_include", True) or getattr(each, "dtype_exclude", True)]


def _is_mostly_numeric(column: list[Any], type_matters: bool) -> bool:
    """Whether at least half of the cells are numbers, and teachers would read a numeric column differently."""
    cells = Counter(cell for cell in column if not is_missing(cell))
    numeric_strings = sum(count for cell, count in cells.items() if isinstance(cell, str) and _parses_as_number(cell))
    numbers = numeric_strings + sum(count for cell, count in cells.items() if isinstance(cell, Number | np.bool_))
    return 2 * numbers >= cells.total() > 0 and (type_matters or (numeric_strings > 0 and numbers < cells.total()))


def _parses_as_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text.lower() in ("true", "false")
    return True
