"""One answer for each key of a table, under one charge."""
