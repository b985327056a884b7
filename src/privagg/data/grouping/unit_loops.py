"""The passes of `Units` that look up each row's privacy id. Compiled, they need no sort and no temporary array."""

import numpy as np
from numpy.typing import NDArray

from privagg.compiling import compile_loop

type Int32s = NDArray[np.int32]
type Floats = NDArray[np.float64]


@compile_loop()
def find_maxima(ids: Int32s, codes: Int32s, weights: Floats, maxima: Floats) -> None:
    for row in range(len(ids)):
        if codes[row] >= 0:
            maxima[ids[row]] = max(maxima[ids[row]], weights[row])


@compile_loop()
def scale_weights(ids: Int32s, codes: Int32s, weights: Floats, scales: Floats, scaled: Int32s) -> None:
    for row in range(len(ids)):
        scaled[row] = np.rint(weights[row] * scales[ids[row]]) if codes[row] >= 0 else 0


@compile_loop()
def sum_weights(ids: Int32s, weights: Int32s, totals: NDArray[np.int64]) -> None:
    for row in range(len(ids)):
        totals[ids[row]] += weights[row]


@compile_loop()
def floor_quotients(ids: Int32s, weights: Int32s, divisors: Floats, quotients: Floats, totals: Int32s) -> None:
    for row in range(len(ids)):
        quotients[row] = np.floor(weights[row] / divisors[ids[row]])
        totals[ids[row]] += int(quotients[row])


@compile_loop()
def sum_key_shares(ids: Int32s, codes: Int32s, ends: NDArray[np.int64], id_count: int, total: int) -> NDArray[np.int64]:
    """Each privacy id with rows in k keys adds `total // k` to each. `ends` holds the keys' cumulative row counts."""
    starts, sorted_ids = ends.copy(), np.empty(len(ids), np.int32)
    for row in range(len(ids)):
        if codes[row] >= 0:
            starts[codes[row]] -= 1
            sorted_ids[starts[codes[row]]] = ids[row]
    last_keys, key_counts = np.full(id_count, -1, np.int32), np.zeros(id_count, np.int32)
    for key in range(len(ends)):
        for index in range(starts[key], ends[key]):
            privacy_id = sorted_ids[index]
            if last_keys[privacy_id] == key:
                sorted_ids[index] = -1
            else:
                last_keys[privacy_id] = key
                key_counts[privacy_id] += 1
    shares, sums = key_counts, np.zeros(len(ends), np.int64)
    for privacy_id in range(id_count):
        shares[privacy_id] = total // max(key_counts[privacy_id], 1)
    for key in range(len(ends)):
        for privacy_id in sorted_ids[starts[key] : ends[key]]:
            sums[key] += shares[privacy_id] if privacy_id >= 0 else 0
    return sums
