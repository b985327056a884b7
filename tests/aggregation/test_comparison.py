"""`compare`: its arithmetic, and its coverage on real releases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privagg as pa
from privagg.aggregation.comparison import Interval, divide_intervals
from privagg.data.value_types import ValueType
from tests.aggregation.tables import make_table

INF = np.inf
KEY_COUNT = 300


def make_pair(first, second, **fields):
    value, lower, upper = np.array([first, second], float).T[..., None]
    arrays = {"value": value, "lower": lower, "upper": upper}
    return make_table("ab", ("x",), reliable=np.ones(2, bool), **arrays, confidence=0.95, **fields)


@pytest.mark.parametrize(
    ("first", "second", "difference", "ratio"),
    [
        ((8, 6, 9), (4, 3, 6), (4, 0, 6), (2, 1, 3)),
        ((-8, -9, -6), (4, 3, 6), (-12, -15, -9), (-2, -3, -1)),
        ((8, 6, INF), (4, 3, INF), (4, -INF, INF), (2, 0, INF)),
        ((8, 6, 9), (1, 0, 2), (7, 4, 9), (8, 3, INF)),
        ((8, 6, 9), (-1, -2, 0), (9, 6, 11), (-8, -INF, -3)),
        ((8, 6, 9), (1, -1, 2), (7, 4, 10), (8, -INF, INF)),
        ((8, 6, 9), (0, 0, 0), (8, 6, 9), (np.nan,) * 3),
    ],
)
def test_intervals_span_the_possible_results(first, second, difference, ratio):
    comparison = make_pair(first, second).compare("a", "b")
    np.testing.assert_array_equal(np.ravel(comparison.difference), difference)
    np.testing.assert_array_equal(np.ravel(comparison.ratio), ratio)


_POINTS = st.lists(st.sampled_from([-3.0, -1, -0.0, 0, 0.5, 2]), min_size=4, max_size=4).map(sorted)


@given(_POINTS, _POINTS, st.sampled_from([0, INF]), st.sampled_from([0, INF]))
def test_ratio_interval_contains_every_quotient(first, second, below, above):
    ratio = divide_intervals(*(Interval(*np.array([x[1], x[0] - below, x[3] + above])) for x in (first, second)))
    if second[1] and second[2]:
        assert ratio.lower <= first[2] / second[2] <= ratio.upper


def test_summary_shows_rounded_intervals_in_the_columns_type():
    assert repr(make_pair((812.34, 790.1, 830.2), (1000, 990, 1010)).compare("a", "b")).splitlines()[:2] == [
        "a against b",
        "  x          difference -188 [-220, -159], ratio 0.812 [0.782, 0.839]",
    ]
    times = make_pair((7200, 7200, 7200), (9000, 9000, 9000), value_types=(ValueType("timestamp"),))
    assert "difference -0:30:00 [-0:30:00, -0:30:00], ratio undefined" in repr(times.compare("a", "b"))


def test_blank_value_gives_a_blank_comparison():
    table = make_table([("a", 1), ("a", 2), ("a", pa.ALL)], quantiles=(0.25, 0.5), per=("k", "n"), confidence=0.9)
    comparison = table.compare(["a", 2], ("a", pa.ALL))
    assert np.isnan([comparison.difference, comparison.ratio]).all()
    assert comparison.difference.value.shape == (2, 2)
    assert "987" not in repr(comparison)


def test_table_without_intervals_gives_unbounded_ones():
    comparison = make_table().compare("c", "a")
    assert np.array(comparison.difference).tolist() == [[4, 4], [-INF, -INF], [INF, INF]]
    assert "difference 4 ± 1, ratio 5 ± 3" in repr(comparison)
    assert "difference 4 ± ?, ratio 5 ± ?" in repr(make_table(noise=np.full((3, 2), np.inf)).compare("c", "a"))


def test_unknown_key_is_refused():
    with pytest.raises(pa.InvalidInput, match="second is 'z', but must be one of the table's keys, such as 'a'"):
        make_table().compare("a", "z")


def create_gap(low_share):
    return np.repeat([10.0, 110.0], [round(1000 * low_share), round(1000 * (1 - low_share))])


_RANDOM = np.random.default_rng(0)
POPULATIONS = {
    "smooth": (_RANDOM.lognormal(10, 0.6, 20_000), _RANDOM.lognormal(10.2, 0.6, 20_000)),
    "heaps": (_RANDOM.poisson(20, 20_000), _RANDOM.poisson(20.6, 20_000)),
    "opposite gaps": (create_gap(0.499), create_gap(0.501)),
    "near zero": (_RANDOM.normal(-1, 1, 20_000), _RANDOM.normal(0.03, 1, 20_000)),
}


def release_samples(populations, row_count):
    """A table whose first and second `KEY_COUNT` keys are samples of the two populations."""
    random, keys = np.random.default_rng(1), np.arange(2 * KEY_COUNT)
    values = np.concatenate([random.choice(population, KEY_COUNT * row_count) for population in populations])
    return pa.quantile(values, 0.5, per=keys.repeat(row_count), keys=keys, epsilon=1, neighbors="add-remove", seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [40, 1500])  # the smaller has unbounded sides
@pytest.mark.parametrize("name", POPULATIONS)
def test_intervals_cover_the_populations_difference_and_ratio(name, row_count):
    table = release_samples(POPULATIONS[name], row_count)
    first, second = (np.quantile(each, 0.5, method="inverted_cdf") for each in POPULATIONS[name])
    comparisons = [table.compare(key, KEY_COUNT + key) for key in range(KEY_COUNT)]
    for field, expected in {"difference": first - second, "ratio": first / second}.items():
        value, lower, upper = np.array([getattr(each, field) for each in comparisons])[..., 0].T
        assert np.isfinite(value).mean() > 0.8
        assert ((lower <= expected) & (expected <= upper))[np.isfinite(value)].mean() >= 0.94


@pytest.mark.slow
def test_interval_is_narrow_enough_to_show_a_pay_gap():
    table = release_samples(POPULATIONS["smooth"], 1500)
    assert np.mean([table.compare(key, KEY_COUNT + key).ratio.upper < 1 for key in range(KEY_COUNT)]) > 0.9


def test_printed_margin_label_is_refused_with_its_name():
    with pytest.raises(pa.InvalidInput, match=r"write a margin as pa\.ALL"):
        make_table(["a", pa.ALL]).compare("a", "(all)")
