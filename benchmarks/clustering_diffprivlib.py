"""Runs diffprivlib's k-means for `clustering.py`, in an environment without privagg, and prints the runs as JSON."""

import json
import sys
import time

import numpy as np
from diffprivlib.models import KMeans


def run_trial(rows: np.ndarray, k: int, epsilon: float) -> tuple[float, list[list[float]]]:
    model = KMeans(k, epsilon=epsilon, bounds=(rows.min(axis=0), rows.max(axis=0)))
    start = time.perf_counter()
    model.fit(rows)
    return time.perf_counter() - start, model.cluster_centers_.tolist()


if __name__ == "__main__":
    epsilon, cluster_counts, trial_count = json.loads(sys.argv[2])
    runs = {
        name: {k: [run_trial(rows, k, epsilon) for _ in range(trial_count)] for k in cluster_counts}
        for name, rows in np.load(sys.argv[1]).items()
    }
    print(json.dumps(runs))
