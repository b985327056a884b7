"""Releases any statistic: validates, reads, charges once, and builds the result. Proof: docs/proofs/tables.md."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.aggregation.estimates import Status
from privagg.aggregation.layout import drop_margins, parse_totals
from privagg.aggregation.mechanism import Mechanism, Outcome
from privagg.aggregation.options import DataOptions
from privagg.aggregation.result import TableResult
from privagg.aggregation.statistic import Statistic
from privagg.data.dataset import Dataset
from privagg.data.loading import load_dataset
from privagg.data.rows import Rows, check_row_count
from privagg.errors import Arg, InvalidInput, Message
from privagg.privacy.costs import Keys
from privagg.privacy.guarantee import Guarantee
from privagg.privacy.release import Release, describe_release

MAX_VALUES = 20_000_000
"""In a table with public keys. Selected keys need no such limit, as each requires many rows."""

PER_HINT = Message(t". {Arg('groups')} names the person; for one answer for each group, use {Arg('per')}")


def release_statistic[R](
    data: object,
    prepare: Callable[[Rows], Statistic[R]],
    release: Release,
    options: DataOptions,
    *,
    merge_groups: bool,
    progress: bool | None,
) -> R | TableResult:
    """Without `per`, the rows have one public key, and the result is the statistic's own type.

    Args:
        prepare: Runs before the charge. With `per`, it may use only the public attributes of the rows.
        merge_groups: Whether a privacy unit's rows in one key become one row.
    """
    options.validate_options(release.delta)
    dataset = load_dataset(
        data,
        per=options.per,
        keys=drop_margins(options.keys),
        groups=options.groups,
        weights=options.weights,
        columns=options.columns,
        merge_groups=merge_groups,
        allow_empty=release.neighbors == "add-remove",
    )
    grouping_sets = parse_totals(options.totals, dataset.names)
    contributions, max_keys = dataset.contributions, None
    if options.max_keys is not None and options.per is not None and options.groups is not None:
        max_keys = min(options.max_keys, len(dataset.keys)) if dataset.public else options.max_keys
        contributions = contributions.limit_keys(max_keys, release.noise)
    check_row_count(contributions.rows)
    statistic = prepare(contributions.rows)
    if dataset.public and len(dataset.keys) * math.prod(statistic.get_shape(dataset.column_count)) > MAX_VALUES:
        raise InvalidInput(t"a table holds at most {MAX_VALUES:,} values: pass fewer {Arg('keys')} or fewer columns")

    has_bounded_rows = options.groups is None or (merge_groups and (options.per is None or max_keys is not None))
    is_capped = not has_bounded_rows or options.weights is not None or options.max_weight is not None
    mechanism = Mechanism(
        statistic=statistic,
        dataset=dataset,
        contributions=contributions,
        options=options,
        grouping_sets=grouping_sets,
        is_capped=is_capped,
        merge_groups=merge_groups,
        progress=progress,
    )
    cost: Any = statistic.cost
    outcome, guarantee = release.run_mechanism(
        cost,
        mechanism.run_steps,
        unit=dataset.unit,
        subject=describe_release(statistic.name, dataset.columns, dataset.names),
        keys=Keys(max(len(dataset.keys), 1), 1 if is_capped else max_keys or 1, private=not dataset.public),
    )
    if options.per is None:
        return _build_single_result(statistic, dataset, outcome, guarantee)
    return _build_table(statistic, dataset, outcome, guarantee, max_keys)


def _build_single_result[R](statistic: Statistic[R], dataset: Dataset, outcome: Outcome, guarantee: Guarantee) -> R:
    fields = {name: array[0] for name, array in _get_key_fields(outcome).items()}
    if np.ndim(fields["rows"]) == 0:
        fields["rows"] = int(fields["rows"])
    fields |= _get_common_fields(statistic, dataset, outcome, guarantee)
    return statistic.build_result(outcome.estimates, **fields, notes=outcome.estimates.notes)


def _build_table(
    statistic: Statistic[Any], dataset: Dataset, outcome: Outcome, guarantee: Guarantee, max_keys: int | None
) -> TableResult:
    estimates = outcome.estimates
    levels = None if estimates.levels is None else tuple(estimates.levels.tolist())
    return TableResult(
        **_get_key_fields(outcome) | _get_common_fields(statistic, dataset, outcome, guarantee),
        keys=outcome.keys,
        rank_error=estimates.rank_error,
        statistic=statistic.get_name(levels) if statistic.get_name and levels else statistic.name,
        levels=levels,
        per=dataset.names,
        quantiles=statistic.quantiles,
        threshold=outcome.threshold,
        notes=(*statistic.table_notes, *estimates.notes, *_build_notes(dataset, outcome, max_keys)),
    )


def _get_key_fields(outcome: Outcome) -> dict[str, Any]:
    """The fields of `Result` that have an entry for each key."""
    estimates = outcome.estimates
    fields = {name: getattr(estimates, name) for name in ("value", "noise", "status", "lower", "upper")}
    fields["rows"] = _round_counts(estimates.rows)
    if estimates.counts is not None:
        fields["counts"] = _round_counts(estimates.counts)
        if estimates.counts.shape[1] == 1:
            fields["rows"] = fields["counts"][:, 0]
    return {name: array for name, array in fields.items() if array is not None}


def _get_common_fields(
    statistic: Statistic[Any], dataset: Dataset, outcome: Outcome, guarantee: Guarantee
) -> dict[str, Any]:
    return {
        "guarantee": guarantee,
        "columns": dataset.columns,
        "rows_noise": outcome.estimates.rows_noise,
        "max_weight": outcome.max_weight,
        "confidence": statistic.confidence,
        "value_types": dataset.value_types,
        "backend": dataset.library or "polars",
    }


def _round_counts(counts: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(np.clip(counts, 0, 2.0**62)).astype(np.int64)


def _build_notes(dataset: Dataset, outcome: Outcome, max_keys: int | None) -> Iterator[str]:
    if max_keys is not None and (not dataset.public or max_keys < len(dataset.keys)):
        limit = Arg("max_keys", max_keys)
        yield Message(t"a group with rows in more keys than {limit} counts in that many, drawn at random")
    if outcome.has_margins:
        yield "a total's count is the sum of its cells' counts, so its noise grows as the square root of their number"
    if dataset.public and outcome.has_margins:
        yield Message(t"the totals cover only the rows whose key is listed in {Arg('keys')}")
    if (outcome.max_weight or 0) > 1 and np.any(outcome.estimates.status != Status.OK):
        yield Message(
            t"a lower {Arg('max_weight')} may fill blank values, but weighs heavy and light people more alike"
        )
    if np.all(outcome.estimates.status != Status.OK):
        spelling = t"check that {Arg('keys')} are spelled as in the data, " if dataset.public else ""
        yield Message(t"no key has enough rows: {spelling}use fewer and larger keys, or raise epsilon")
