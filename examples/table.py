"""Private quartiles of age by occupation, with weights and a total. From the project's root: python examples/table.py

It writes the chart to table.png, or to the path that follows the command.
"""

import sys

import privagg as pa

table = pa.quantile(
    "examples/data/survey.csv.gz",
    [0.25, 0.5, 0.75],
    columns=["age"],
    per="occupation",
    weights="weight",
    totals=True,
    epsilon=1.0,
    delta=1e-7,
    neighbors="add-remove",
)

print(table)
table.plot().savefig(sys.argv[1] if len(sys.argv) > 1 else "table.png", dpi=120)
