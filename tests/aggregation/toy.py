"""A statistic that spends its budget in one release, so that a table's accounting can be measured exactly."""

from dataclasses import fields
from functools import partial

import numpy as np

from privagg.aggregation.driver import release_statistic
from privagg.aggregation.estimates import Estimates, Status
from privagg.aggregation.options import DataOptions
from privagg.aggregation.statistic import Statistic
from privagg.data.rows import WEIGHT_QUANTUM
from privagg.privacy.costs import BoundedRange, Gaussian
from privagg.privacy.release import Release


def _sum_signs(key_count, batch):
    codes = np.zeros(len(batch.values), int) if batch.codes is None else batch.codes
    signs = np.sign(batch.values[:, 0]) * (1 if batch.weights is None else batch.weights)
    return np.bincount(codes + 1, signs, key_count + 1)[1:].astype(float)


def _estimate_signs(rows, budget, counts):
    share = float(budget.remaining_share.min())
    sums = budget.release_weights(rows.sum_batches(partial(_sum_signs, rows.key_count)), WEIGHT_QUANTUM, share)
    std = budget.per_key.get_noise_std(share)
    return Estimates(
        value=sums[:, None],
        noise=np.full((rows.key_count, 1), std),
        rows=sums if counts is None else counts.value,
        rows_noise=std if counts is None else counts.deviation,
        failures={Status.TOO_FEW_ROWS: sums <= 5 * std},
    )


def release_signs(data, *, per="key", pure=False, rows_needed=0, merge_groups=True, **arguments):
    """For each key, the weight of its positive rows less that of its negative ones, in the first column."""
    cost = BoundedRange(1) if pure else Gaussian()
    statistic = Statistic("signs", cost, _estimate_signs, lambda _, **fields: fields, lambda _: rows_needed)
    options = {field.name: arguments.pop(field.name) for field in fields(DataOptions) if field.name in arguments}
    release, options = Release.from_arguments(**arguments, pure=pure), DataOptions(per=per, **options)
    return release_statistic(data, lambda _: statistic, release, options, merge_groups=merge_groups, progress=None)
