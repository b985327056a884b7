from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import privagg as pa
from privagg.integrations import random_shards
from privagg.integrations.shards import draw_shards
from privagg.privacy.noise import Noise


@given(st.integers(0, 200), st.integers(1, 30))
def test_every_record_is_in_exactly_one_shard(records, teachers):
    shards = random_shards(records, teachers)
    assert len(shards) == teachers
    assert sorted(np.concatenate(shards)) == list(range(records))


def test_records_draw_their_shards_independently():
    # Equal-sized shards would never put three records together, and slices would never vary.
    assignments = Counter()
    for seed in range(1600):
        first = draw_shards(3, 2, None, Noise(seed))[0]
        assignments[frozenset(first.tolist())] += 1
    assert len(assignments) == 8
    assert chisquare(list(assignments.values())).pvalue > 1e-3


def test_shard_order_is_uniform():
    orders = Counter(tuple(draw_shards(3, 1, None, Noise(seed))[0]) for seed in range(600))
    assert len(orders) == 6
    assert chisquare(list(orders.values())).pvalue > 1e-3


@given(st.lists(st.sampled_from(["a", "b", "c", 7, 8]), max_size=40), st.integers(1, 9))
def test_a_group_is_never_split(groups, teachers):
    shards = random_shards(len(groups), teachers, groups=groups)
    assert sorted(np.concatenate(shards)) == list(range(len(groups)))
    assert sum(len({groups[row] for row in shard}) for shard in shards) == len(set(groups))


def test_groups_draw_their_shards_independently():
    assignments = Counter(frozenset(draw_shards(4, 2, list("abab"), Noise(seed))[0]) for seed in range(400))
    assert len(assignments) == 4
    assert chisquare(list(assignments.values())).pvalue > 1e-3


def test_shards_are_fresh_and_take_no_seed():
    assert not np.array_equal(random_shards(200, 2)[0], random_shards(200, 2)[0])
    with pytest.raises(TypeError, match="seed"):
        random_shards(200, 2, seed=1)


@pytest.mark.parametrize(("records", "teachers"), [(-1, 2), (5, 0), (2.5, 2), ([1, 2], 2)])
def test_invalid_sizes_are_rejected(records, teachers):
    with pytest.raises(pa.InvalidInput, match=r"(records|teachers) must be"):
        random_shards(records, teachers)
