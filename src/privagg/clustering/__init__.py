"""Private k-medians."""
