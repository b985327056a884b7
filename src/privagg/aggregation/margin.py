"""The key of a margin."""

ALL = sentinel("ALL")
"""In a table's key, in place of a key column's value: the total over all values of that column."""
