import pytest

from privagg.display import format_measurement


@pytest.mark.parametrize(
    ("value", "noise", "text"),
    [
        (1234.5678, 0.0123, "1234.568 ± 0.012"),
        (1234.5678, 456, "1230 ± 460"),
        (-5.6e-124, 0.0068, "0 ± 0.0068"),
        (0.00123, 0.05, "0.001 ± 0.05"),
        (1.797e308, 1e308, "1.797e+308 ± 1e+308"),
        (2.5, float("nan"), "2.5"),
    ],
)
def test_value_is_rounded_to_second_digit_of_noise(value, noise, text):
    assert format_measurement(value, noise) == text
