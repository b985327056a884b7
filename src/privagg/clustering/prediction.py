"""Labels rows by their nearest published centre. It releases nothing."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from privagg.clustering.assignment import Keys, Partition
from privagg.data.loading import as_files, load_dataset
from privagg.data.rows import Batch
from privagg.errors import Arg, InvalidInput
from privagg.median.kernel import Floats
from privagg.median.scaled import scale_rows


def find_nearest_centers(
    data: object, centers: Floats, divisors: Floats | None, columns: tuple[str, ...] | None
) -> NDArray[np.int64]:
    """An index into `centers` for each row, or -1 if no distance is finite. A centre with NaN gets no rows."""
    has_names = columns is not None and (hasattr(data, "columns") or as_files(data) is not None)
    rows = load_dataset(data, columns=columns if has_names else None, allow_empty=True).contributions.rows
    if rows.column_count != centers.shape[1]:
        raise InvalidInput(
            t"{Arg('data', bare=True)} has {rows.column_count:,} columns, but the centres have {centers.shape[1]:,}"
        )
    partition = Partition.from_centers(centers if divisors is None else centers / divisors)
    return np.concatenate(scale_rows(rows, divisors).map_batches(partial(_assign_batch, partition)), dtype=np.int64)


def _assign_batch(partition: Partition, batch: Batch) -> Keys:
    return partition.assign_rows(batch.values)
