"""Teachers that predict numbers: the geometric median of their predictions, beside a vote on binned predictions.

Each of 250 teachers fits a regression to its own share of a census, and predicts the weekly hours of 48 public
profiles. A teacher's 48 predictions are one row, and the answer is the private geometric median of the 250 rows.

Why that is private: each person goes to one teacher, drawn without looking at anyone's data. Adding, removing or
replacing a person can change that teacher's row in any way, and no other row. That is replacing one row, so the median
needs neighbors="replace", whichever change to the census you mean.
"""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import privagg as pa

TEACHERS, EPSILON, DELTA = 250, 2.0, 1e-6
JOBS = ["Adm-clerical", "Craft-repair", "Exec-managerial", "Other-service", "Prof-specialty", "Sales"]
RIDGE = 1.0
BASELINE_HOURS, SPAN = 40, 20  # both methods are told that the hours lie within SPAN of BASELINE_HOURS


def build_features(records: pl.DataFrame) -> np.ndarray:
    """Each person's features depend on that person alone."""
    decades = (records["age"].to_numpy() - 40) / 10
    jobs = [(records["occupation"] == job).fill_null(False).to_numpy() for job in JOBS]
    return np.column_stack([np.ones(len(records)), decades, decades**2, (records["sex"] == "Male").to_numpy(), *jobs])


def predict_hours(records: pl.DataFrame, queries: pl.DataFrame) -> np.ndarray:
    """Ridge regression, shrunk toward the usual hours."""
    design = build_features(records)
    gram = design.T @ design + RIDGE * np.eye(design.shape[1])
    return BASELINE_HOURS + build_features(queries) @ np.linalg.solve(
        gram, design.T @ (records["hours"].to_numpy() - BASELINE_HOURS)
    )


def release_median(predictions: np.ndarray) -> np.ndarray:
    width = predictions.shape[1]
    ball = {"center": np.full(width, BASELINE_HOURS), "radius": SPAN * width**0.5}
    return pa.geometric_median(predictions, epsilon=EPSILON, delta=DELTA, neighbors="replace", **ball).value


def release_binned_vote(predictions: np.ndarray, width: int) -> np.ndarray:
    """Each teacher votes for the bin nearest to its prediction, on each profile."""
    bins = np.arange(BASELINE_HOURS - SPAN, BASELINE_HOURS + SPAN + 1, width)
    votes = bins[np.abs(predictions.T[:, :, None] - bins).argmin(axis=2)]
    teachers = pa.Teachers(TEACHERS, overlap=1)
    return pa.majority(votes, teachers, classes=bins, epsilon=EPSILON, delta=DELTA, method="gnmax").value


census = pl.read_csv(Path(__file__).parent / "data" / "census.csv.gz")
profiles = pl.DataFrame(product(JOBS, ["Female", "Male"], [25, 35, 45, 55]), ["occupation", "sex", "age"], orient="row")
shards = np.random.default_rng().integers(TEACHERS, size=len(census))
predictions = np.array([predict_hours(census.filter(shards == teacher), profiles) for teacher in range(TEACHERS)])

answers = {"geometric median": release_median(predictions)}
answers |= {f"vote, bins of {width} hours": release_binned_vote(predictions, width) for width in (2, 3, 4, 5, 10)}

# The census is public, so we may compare. With private data, each of these answers would cost its own epsilon.
truth = predict_hours(census, profiles)
errors = {name: float(np.sqrt(np.mean((answer - truth) ** 2))) for name, answer in answers.items()}
print(f"Root mean square distance from one model of the whole census, at epsilon = {EPSILON}:")
for name, error in errors.items():
    print(f"  {name:<24}{error:5.2f} hours")
