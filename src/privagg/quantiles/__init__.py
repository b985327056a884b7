"""Quantiles by the exponential mechanism, with a prior over the float64 values in place of bounds."""
