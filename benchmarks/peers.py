"""Runs another library on the tables of `benchmarks.table_peers`, in an environment that has only that library.

python peers.py LIBRARY DIRECTORY reads jobs.json and a Parquet file for each job, and prints the answers as JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from operator import itemgetter
from pathlib import Path

import numpy as np
import polars as pl


def prepare_opendp(frame: pl.DataFrame, job: dict) -> Callable[[], dict]:
    """One grouped query through the Context API. Like privagg, it protects adding or removing a row."""
    import opendp.prelude as dp

    dp.enable_features("contrib")
    context = dp.Context.compositor(
        data=frame.lazy(),
        privacy_unit=dp.unit_of(contributions=1),
        privacy_loss=dp.loss_of(epsilon=job["epsilon"], delta=job["delta"] or None),
        split_evenly_over=1,
        margins=[dp.polars.Margin(max_length=10**7)],
    )
    names, expressions = [], [] if job["keys"] else [dp.len(signed=True)]  # its threshold is on a count
    for level in job["quantiles"]:
        for column, (low, high) in job["bounds"].items():
            names.append(f"{column} {level}")
            grid = np.linspace(low, high, job["candidates"]).tolist()
            expressions.append(pl.col(column).fill_nan(low).fill_null(low).dp.quantile(level, grid).alias(names[-1]))
    query = context.query().group_by(job["per"]).agg(*expressions)
    if job["keys"]:
        query = query.with_keys(pl.DataFrame({job["per"]: job["keys"]}))
    measurement = query.resolve()  # the calibration, which is slow and serves every trial

    def release_table() -> dict:
        table = measurement(frame.lazy()).collect()
        return dict(zip(table[job["per"]], table.select(names).rows(), strict=True))

    return release_table


def prepare_diffprivlib(frame: pl.DataFrame, job: dict) -> Callable[[], dict]:
    """It has no keys, so each key's rows get a call of their own, with the whole budget."""
    from diffprivlib import BudgetAccountant
    from diffprivlib.tools import quantile

    epsilon = job["epsilon"] / len(job["bounds"])

    def compute_quantiles(rows: pl.DataFrame) -> list[float]:
        columns = [
            quantile(rows[column].to_numpy(), job["quantiles"], epsilon, tuple(bounds), accountant=BudgetAccountant())
            for column, bounds in job["bounds"].items()
        ]
        return np.transpose(columns).ravel().tolist()

    return lambda: {
        key: compute_quantiles(rows) for (key,), rows in frame.partition_by(job["per"], as_dict=True).items()
    }


def prepare_pipeline_dp(frame: pl.DataFrame, job: dict) -> Callable[[], dict]:
    """Its local backend, with one privacy id's keys and rows for each key limited by sampling."""
    import pipeline_dp as dp

    ((column, (low, high)),) = job["bounds"].items()
    rows = frame.select(job["groups"], job["per"], column).rows()
    extractors = dp.DataExtractors(itemgetter(0), itemgetter(1), itemgetter(2))
    parameters = dp.AggregateParams(
        metrics=[dp.Metrics.PERCENTILE(100 * level) for level in job["quantiles"]],
        max_partitions_contributed=job["contribution_limits"][0],
        max_contributions_per_partition=job["contribution_limits"][1],
        min_value=low,
        max_value=high,
    )

    def release_table() -> dict:
        accountant = dp.NaiveBudgetAccountant(job["epsilon"], job["delta"])
        table = dp.DPEngine(accountant, dp.LocalBackend()).aggregate(rows, parameters, extractors, job["keys"])
        accountant.compute_budgets()
        return {key: list(answers) for key, answers in table}

    return release_table


LIBRARIES = {
    "OpenDP": ("opendp.prelude", prepare_opendp),
    "diffprivlib": ("diffprivlib", prepare_diffprivlib),
    "PipelineDP": ("pipeline_dp", prepare_pipeline_dp),
}


def run_trials(library: Callable, frame: pl.DataFrame, job: dict) -> list:
    """For each trial, its answers, and the seconds that it takes with the setup of the query."""
    start = time.perf_counter()
    release_table = library(frame, job)
    setup_seconds, runs = time.perf_counter() - start, []
    for _ in range(job["trials"]):
        start = time.perf_counter()
        answers = list(release_table().items())
        runs.append((setup_seconds + time.perf_counter() - start, answers))
    return runs


if __name__ == "__main__":
    name, directory = sys.argv[1], Path(sys.argv[2])
    module, library = LIBRARIES[name]
    import_module(module)  # so that it isn't timed
    jobs = json.loads((directory / "jobs.json").read_text())
    print(json.dumps([run_trials(library, pl.read_parquet(directory / job["file"]), job) for job in jobs]))
