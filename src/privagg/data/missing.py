"""Spellings of a missing value."""

_SPREADSHEET_ERRORS = ("#n/a", "#nv", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
MISSING_WORDS = ("", "na", "n/a", "<na>", "nan", "null", "none", "\\n", *_SPREADSHEET_ERRORS)
"""Lower-case markers of a missing value."""
