"""Votes, labels and counts, read from any source."""
