"""Splits private records among teachers. Proof: docs/proofs/shards.md."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from privagg.data.sources.memory import encode_privacy_ids
from privagg.errors import Arg, InvalidInput
from privagg.privacy.noise import Noise
from privagg.privacy.parameters import validate_integer


def random_shards(records: int, teachers: int, *, groups: Any = None) -> list[NDArray[np.int64]]:
    """The indices of each teacher's records, such that one record reaches one teacher: `overlap=1`.

    Each record draws its shard independently, so sizes vary and a shard may be empty. Equal sizes would let one added
    record move others into new shards. Each shard is in random order, so that it is independent of the input order.
    With `groups`, one key for each record, each group draws one shard.

    There is no seed. It would tie shards to indices, so that removing one record changed them all. To use the same
    shards again, save each teacher's records.
    """
    return draw_shards(records, teachers, groups, Noise())


def draw_shards(records: int, teachers: int, groups: Any, noise: Noise) -> list[NDArray[np.int64]]:
    """`random_shards`, for a caller that marks its results as not private if `noise` is seeded."""
    records, teachers = validate_integer("records", records, 0), validate_integer("teachers", teachers)
    if isinstance(groups, str):
        raise InvalidInput(t"{Arg('groups', bare=True)} must have one key per record: pass the column, not its name")
    shard_indices = noise.sample_integers(teachers, records)
    if groups is not None and records:
        shard_indices = shard_indices[encode_privacy_ids(groups, records)]
    order = np.lexsort((noise.sample_permutation(records), shard_indices))
    return np.split(order, np.cumsum(np.bincount(shard_indices, minlength=teachers))[:-1])
