"""The paper's image experiment: 11 teachers tell class 5 from class 8, with DP-SGD and without."""

import math
from pathlib import Path

import numpy as np
import torch

import privagg as pa
from examples.papers import idx
from examples.papers.majority_curves import paper_curve
from examples.papers.output import create_panels, plot_lines, print_table, save_figure
from privagg.integrations import random_shards
from privagg.integrations.opacus import DPSGD

COUNT = 11
DELTA = 1e-4
ALLOWANCES = [1, 3, 5, 7]
QUERIES = [20, 50, 100]
TRAINING = DPSGD(sample_rate=0.25, steps=40, noise_multiplier=44.95)

Images = tuple[np.ndarray, np.ndarray]


def run(train: Images, test: Images, output_directory: Path, runs: int) -> None:
    torch.set_num_threads(1)
    train, (queries, truth) = _two_classes(*train), _two_classes(*test)
    truth = truth.numpy()
    private = np.array([_collect_votes(*train, queries, private=True) for _ in range(runs)])
    plain = np.array([_collect_votes(*train, queries, private=False) for _ in range(runs)])
    teachers = TRAINING.teachers(COUNT, delta=DELTA, overlap=1)
    print(f"Each DP-SGD teacher is ({teachers.epsilon}, {DELTA})-DP. Sets of teachers trained: {runs}.\n")
    rows = [
        [name, np.mean(votes == truth[:, None]), np.mean((2 * votes.sum(axis=-1) > COUNT) == truth)]
        for name, votes in (("DP-SGD", private), ("Not private", plain))
    ]
    print_table(f"Accuracy on {len(truth)} test images", ["Teachers", "One teacher", "Plain majority"], rows)

    accuracies = _per_query(teachers.epsilon, private, plain, truth)
    total, accuracy = _sound_total(teachers, private, plain, truth)

    figure, (left, right) = create_panels(1, 2, sharey=True)
    plot_lines(left, ALLOWANCES, accuracies, title="Each query at mε", xlabel="allowance m", ylabel="accuracy")
    totals = [_advanced_composition(multiplier * teachers.epsilon, 100) for multiplier in ALLOWANCES]
    plot_lines(
        right, totals, accuracies, title="100 queries, by the paper's accounting", xlabel="total ε", xscale="log"
    )
    right.plot(total, accuracy, "k*", markersize=11, label="auto, at the sound total")
    left.set(xticks=ALLOWANCES, ylim=(0.5, 1))
    save_figure(figure, output_directory / "majority-images.png")


def _per_query(epsilon: float, private: np.ndarray, plain: np.ndarray, truth: np.ndarray) -> dict[str, list[float]]:
    """The paper's comparison, where a record may reach every private teacher but only one of GNMax's."""
    teachers = pa.Teachers(COUNT, epsilon=epsilon, delta=DELTA)
    accuracies = {"GNMax": [], "Subsampling": [], "DaRRM": []}
    for multiplier in ALLOWANCES:
        gnmax = _plain_plan(epsilon=multiplier * epsilon, delta=multiplier * DELTA, queries=1, method="gnmax")
        accuracies["GNMax"].append(_expected_accuracy(gnmax.curve, plain, truth))
        for name in ("Subsampling", "DaRRM"):
            accuracies[name].append(_expected_accuracy(paper_curve(teachers, multiplier, name), private, truth))
    rows = [
        [multiplier, *scores, *(f"{_advanced_composition(multiplier * epsilon, count):.2f}" for count in QUERIES)]
        for multiplier, *scores in zip(ALLOWANCES, *accuracies.values(), strict=True)
    ]
    header = ["m", *accuracies, *(f"ε for {count} queries" for count in QUERIES)]
    print_table("Accuracy with each query at mε, and the total by the paper's accounting", header, rows)
    return accuracies


def _sound_total(
    teachers: pa.Teachers, private: np.ndarray, plain: np.ndarray, truth: np.ndarray
) -> tuple[float, float]:
    """A record reaches one trained teacher, so one teacher's guarantee covers all that is computed from them."""
    budget = {"epsilon": teachers.epsilon, "delta": teachers.delta}
    rows = []
    for count in (*QUERIES, len(truth)):
        plan, rival = (
            pa.plan_majority(teachers, classes=[0, 1], queries=count, **budget),
            _plain_plan(queries=count, **budget),
        )
        accuracy = _expected_accuracy(plan.curve, private, truth)
        rows.append(
            [count, plan.guarantee.epsilon, plan.method, accuracy, _expected_accuracy(rival.curve, plain, truth)]
        )
    header = ["Queries", "Total ε", "auto picks", "Accuracy", "Accuracy of auto on teachers that aren't private"]
    print_table(f"The sound total, at δ = {DELTA}", header, rows)
    return teachers.epsilon, accuracy


def _plain_plan(**settings: object) -> pa.Plan:
    return pa.plan_majority(pa.Teachers(COUNT, overlap=1), classes=[0, 1], **settings)


def _expected_accuracy(curve: np.ndarray, votes: np.ndarray, truth: np.ndarray) -> float:
    positive_rate = np.asarray(curve)[votes.sum(axis=-1)]
    return float(np.where(truth, positive_rate, 1 - positive_rate).mean())


def _advanced_composition(epsilon: float, queries: int) -> float:
    return epsilon * math.sqrt(2 * queries * math.log(1 / DELTA)) + queries * epsilon * math.expm1(epsilon)


def _two_classes(images: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    kept = np.isin(labels, (5, 8))
    pixels = idx.pool_pixels(images[kept], 2)
    # Each image is centred on its own mean: a mean over images would carry every record to every teacher.
    return torch.tensor(pixels - pixels.mean(axis=1, keepdims=True)), torch.tensor(labels[kept] == 8).long()


def _collect_votes(features: torch.Tensor, labels: torch.Tensor, queries: torch.Tensor, private: bool) -> np.ndarray:
    """The votes, as (queries, teachers), of linear models newly trained on random shards."""
    votes = []
    for shard in random_shards(len(labels), COUNT):
        model = torch.nn.Linear(features.shape[1], 2)
        for parameter in model.parameters():
            torch.nn.init.zeros_(parameter)
        if private:
            TRAINING.train(model, torch.optim.SGD(model.parameters(), lr=0.002), features[shard], labels[shard])
        else:
            _train_plainly(model, features[shard], labels[shard])
        votes.append(model(queries).argmax(dim=1).numpy())
    return np.column_stack(votes)


def _train_plainly(model: torch.nn.Module, features: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()
