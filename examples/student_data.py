"""Two data sets, each split into private records, public rows without labels, and test records."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from examples.papers import idx

Labelled = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    private: Labelled
    public: np.ndarray
    test: Labelled


def load_fashion(directory: Path = idx.FASHION_MNIST) -> Task:
    """Fashion-MNIST's 60,000 training images are private. Half of its test images are public."""
    rows, labels = _load_images(directory, "t10k")
    half = len(rows) // 2
    return Task(_load_images(directory, "train"), rows[:half], (rows[half:], labels[half:]))


def load_adult() -> Task:
    """Whether a person in the Adult census extract earns over $50,000. Columns are scaled by fixed, round numbers."""
    records = pd.read_csv(Path(__file__).parent / "data" / "adult.csv.gz")
    amounts = records[["age", "edu_num", "hours", "gain", "loss"]].clip(upper=15_000)
    amounts = (amounts - [40, 10, 40, 0, 0]) / [15, 2.5, 12, 4000, 1500]
    indicators = pd.get_dummies(records.drop(columns=[*amounts, "income", "part"]))
    rows, labels = np.hstack([amounts, indicators], dtype=float), records.income.eq(">50K").to_numpy(int)
    parts = {part: (rows[records.part == part], labels[records.part == part]) for part in ("private", "public", "test")}
    return Task(parts["private"], parts["public"][0], parts["test"])


def _load_images(directory: Path, part: str) -> Labelled:
    """Square roots of 14×14 pooled pixels, and the steps between neighbours. Each row depends on one image alone."""
    images, labels = idx.load_images(directory, part)
    roots = np.sqrt(idx.pool_pixels(images, 2)).reshape(len(images), images.shape[1] // 2, -1)
    parts = [roots, abs(np.diff(roots, axis=1)), abs(np.diff(roots, axis=2))]
    return np.hstack([part.reshape(len(images), -1) for part in parts]), labels
