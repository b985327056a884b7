import pytest

SLOW_METHODS = {"localized", "dpgd"}  # each call makes hundreds of passes


def parametrize_method(methods):
    cases = [pytest.param(method, marks=[pytest.mark.slow] if method in SLOW_METHODS else []) for method in methods]
    return pytest.mark.parametrize("method", cases)
