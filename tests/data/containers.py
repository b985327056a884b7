"""The same numbers in every kind of container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse


def column_sums(batch):
    """A summary that also checks the contract of a block."""
    assert type(batch.values) is np.ndarray
    assert batch.values.dtype in (np.dtype("=f4"), np.dtype("=f8"))
    assert batch.values.flags.forc
    assert batch.values.flags.aligned
    return np.append(np.nansum(batch.values, axis=0, dtype=np.float64), len(batch.values))


def make_read_only(cells):
    cells = cells.copy()
    cells.flags.writeable = False
    return cells


def make_unaligned(cells):
    return np.frombuffer(b"\0" + cells.tobytes(), cells.dtype, offset=1).reshape(cells.shape)


def name_columns(cells):
    return {f"c{column}": np.ascontiguousarray(values) for column, values in enumerate(cells.T)}


def split_in_two_chunks(frame):
    return pl.concat([frame[:7], frame[7:]], rechunk=False)


CONTAINERS = {
    **{
        dtype: lambda cells, dtype=dtype: cells.astype(dtype)
        for dtype in ("f8", "f4", "f2", "u1", "i8", ">f8", ">i4", "longdouble")
    },
    "fortran": np.asfortranarray,
    "strided": lambda cells: np.repeat(np.repeat(cells, 2, axis=0), 2, axis=1)[::2, ::2],
    "reversed": lambda cells: cells[::-1].copy()[::-1],
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "masked": lambda cells: np.ma.masked_array(cells, np.zeros(cells.shape, bool)),
    "csr": scipy.sparse.csr_array,
    "pandas": pd.DataFrame,
    "pandas-mixed": lambda cells: pd.DataFrame(name_columns(cells)).astype({"c0": "int16", "c1": "float32"}),
    "pandas-nullable": lambda cells: pd.DataFrame(cells).astype("Int32"),
    "pandas-arrow": lambda cells: pd.DataFrame(cells).astype("float64[pyarrow]"),
    "polars": lambda cells: pl.DataFrame(name_columns(cells)),
    "polars-mixed": lambda cells: split_in_two_chunks(
        pl.DataFrame(name_columns(cells)).cast({"c0": pl.UInt8, "c1": pl.Decimal(9, 1)})
    ),
    "arrow": lambda cells: pa.concat_tables([pa.table(name_columns(cells[:7])), pa.table(name_columns(cells[7:]))]),
}
"""Those that are read in place, block by block."""

CONVERTED = {
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "objects": lambda cells: cells.astype(object),
    "pandas-objects": lambda cells: pd.DataFrame(cells).astype(object),
    "pandas-sparse": lambda cells: pd.DataFrame(cells).astype(pd.SparseDtype(float, 0.0)),
    "coo": scipy.sparse.coo_matrix,
    "polars-lazy": lambda cells: pl.LazyFrame(name_columns(cells)),
    "arrow-stream": lambda cells: pa.table(name_columns(cells)).to_reader(7),
    "arrow-batch": lambda cells: pa.record_batch(name_columns(cells)),
}


def partition_frames(frames):
    """A Dask frame whose partitions keep their own types, as those read from separate files do."""
    import dask
    import dask.dataframe

    frames = list(frames)
    with dask.config.set({"dataframe.convert-string": False}):
        return dask.dataframe.from_delayed(list(map(dask.delayed, frames)), frames[0][:0], verify_meta=False)


def rows_and_codes(rows):
    """What a mechanism sees: each row, as exact float64 values, and its code."""

    def pair_rows(batch):
        return zip(
            map(tuple, batch.values.tolist()),
            [0] * len(batch.values) if batch.codes is None else batch.codes.tolist(),
            strict=True,
        )

    return [pair for block in rows.map_batches(pair_rows) for pair in block]
