import copy
import re
import warnings
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm
lazy from sklearn.naive_bayes import GaussianNB

import privagg as pa
from privagg.integrations import random_shards
from privagg.privacy.gaussian import compute_gaussian_delta
lazy from privagg.integrations.sklearn import PrivateEnsembleClassifier

pytestmark = pytest.mark.torch

if find_spec("opacus"):  # without it these tests fail when selected, where a skip would let CI pass unchecked
    import torch
    from opacus import PrivacyEngine

    from privagg.integrations.opacus import DPSGD, teachers_from_engines

    torch.set_num_threads(1)


def create_engine(*history, accountant="prv"):
    with warnings.catch_warnings(action="ignore"):
        engine = PrivacyEngine(accountant=accountant)
    engine.accountant.history = list(history)
    return engine


def create_blobs(count):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(2, (count,), generator=generator)
    return torch.randn(count, 4, generator=generator) + 2 * labels[:, None] - 1, labels


def create_zero_linear(width):
    model = torch.nn.Linear(width, 2, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model


def trained_weights(training, features, labels):
    model = create_zero_linear(features.shape[1])
    training.train(model, torch.optim.SGD(model.parameters(), lr=1), features, labels)
    return model.weight.detach().double().numpy()


def test_trained_engines_answer_any_number_of_queries_for_one_teachers_epsilon(tmp_path):
    features, labels = create_blobs(1500)
    engines, votes = [], []
    for shard in random_shards(len(labels), 3):
        engine, model = create_engine(), create_zero_linear(4)
        records = torch.utils.data.TensorDataset(features[shard], labels[shard])
        model, optimizer, loader = engine.make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
            data_loader=torch.utils.data.DataLoader(records, batch_size=100),
            noise_multiplier=3.0,
            max_grad_norm=1.0,
        )
        with warnings.catch_warnings(action="ignore"):
            for rows, answers in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(rows), answers).backward()
                optimizer.step()
        engines.append(engine)
        votes.append(model(features).argmax(dim=1))
    teachers = teachers_from_engines(engines, delta=1e-5, noise="fixed", overlap=1, name="blobs")
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=2, delta=1e-5, neighbors="add-remove")
    result = pa.majority(torch.stack(votes, dim=1), teachers, classes=[0, 1], epsilon=2, delta=1e-5, ledger=ledger)
    assert result.guarantee.neighbors == "add-remove"
    assert ledger.spent.epsilon == pytest.approx(teachers.epsilon)
    assert np.mean(result.codes == labels.numpy()) > 0.9


@pytest.mark.parametrize("accountant", ["prv", "rdp", "gdp"])
def test_epsilon_is_a_tight_upper_bound_whatever_the_accountant(accountant):
    # With every record in every batch, 16 steps are one Gaussian mechanism, whose delta is known exactly.
    teachers = teachers_from_engines(
        [create_engine((110.0, 1.0, 16), accountant=accountant)], delta=1e-4, noise="fixed"
    )
    assert (
        compute_gaussian_delta(4 / 110, teachers.epsilon)
        <= 1e-4
        < compute_gaussian_delta(4 / 110, teachers.epsilon / 1.01)
    )
    assert teachers.epsilon < 0.09


@pytest.mark.parametrize(("multiplier", "rate", "steps"), [(45.0, 0.25, 40), (1.0, 0.02, 50), (2.0, 0.5, 4)])
def test_epsilon_covers_adding_and_removing_a_record(multiplier, rate, steps):
    epsilon = DPSGD(sample_rate=rate, steps=steps, noise_multiplier=multiplier).teachers(1, delta=1e-4).epsilon
    outputs = np.linspace(-9 * multiplier, 9 * multiplier, 400_001)
    without = norm.pdf(outputs, 0, multiplier)
    with_record = (1 - rate) * without + rate * norm.pdf(outputs, 1, multiplier)
    size, step = 2**18, epsilon / 2**13
    losses = np.fft.fftfreq(size, 1 / size) * step
    deltas = []
    for numerator, denominator in ((with_record, without), (without, with_record)):
        bins = np.rint(np.log(numerator / denominator) / step).astype(int) % size
        distribution = np.fft.irfft(np.fft.rfft(np.bincount(bins, numerator / numerator.sum(), size)) ** steps)
        deltas.append(distribution @ np.maximum(0, -np.expm1(epsilon - losses)))
    assert 0.85e-4 < max(deltas) <= 1e-4


def test_the_least_private_engine_and_the_widest_overlap_are_declared():
    low_noise, high_noise = create_engine((2.0, 0.1, 5), (1.5, 0.1, 5)), create_engine((9.0, 0.1, 5))
    combined = teachers_from_engines([high_noise, low_noise], delta=1e-5, noise="shared")
    assert combined.epsilon == teachers_from_engines([low_noise], delta=1e-5, noise="shared").epsilon
    assert (combined.count, combined.overlap, combined.noise) == (2, 2, "shared")


@pytest.mark.parametrize(
    ("histories", "settings", "cause"),
    [
        ([], {}, "list of opacus.PrivacyEngine"),
        ([[(1.0, 0.1, 5)], []], {}, r"engines\[1\] has taken no step"),
        ([[(0.0, 0.1, 5)]], {}, "isn't private"),
        ([[(1.0, 0.1, 5)]], {"delta": 0}, "delta above 0"),
        ([[(1.0, 0.1, 5)]], {"delta": 1e-30}, "can't bound epsilon"),
        ([[(1.0, 0.1, 5)]], {"noise": "fresh"}, "keeps its noise"),
    ],
)
def test_engines_without_guarantee_are_rejected(histories, settings, cause):
    engines = [create_engine(*history) for history in histories]
    with pytest.raises(pa.InvalidInput, match=cause):
        teachers_from_engines(engines, **{"delta": 1e-5, "noise": "fixed"} | settings)


def test_duplicate_engine_is_rejected():
    with pytest.raises(pa.InvalidInput, match="twice"):
        teachers_from_engines([create_engine((1.0, 0.1, 5))] * 2, delta=1e-5, noise="fixed")


@pytest.mark.parametrize("records", [0, 7])
def test_training_adds_the_declared_noise_even_to_an_empty_shard(records):
    training = DPSGD(sample_rate=0.5, steps=4, noise_multiplier=3, max_grad_norm=5)
    weights = trained_weights(training, torch.zeros(records, 10_000), torch.zeros(records).long())
    assert weights.std() == pytest.approx(2 * 3 * 5, rel=0.03)


@pytest.mark.parametrize(("value", "moved"), [(1e3, 2), (1e30, 2), (np.nan, 0), (np.inf, 0)])
def test_step_sensitivity_is_bounded_by_clipping_norm(value, moved):
    training = DPSGD(sample_rate=1, steps=1, noise_multiplier=1e-6, max_grad_norm=2)
    features, labels = create_blobs(20)
    features[-1] = value
    change = trained_weights(training, features, labels) - trained_weights(training, features[:-1], labels[:-1])
    assert np.linalg.norm(change) == pytest.approx(moved, abs=1e-3)


def test_a_model_that_looks_across_its_batch_still_sees_each_record_alone():
    def train_weights(features):
        model = create_zero_linear(1)
        model.register_forward_pre_hook(lambda _, inputs: inputs[0] + inputs[0].mean(dim=0))
        training = DPSGD(sample_rate=1, steps=1, noise_multiplier=1e-6)
        training.train(model, torch.optim.SGD(model.parameters(), lr=1), features, torch.zeros(len(features)).long())
        return model.weight.detach()

    features = torch.cat([torch.zeros(200, 1), torch.full((1, 1), 1e4)])
    assert (train_weights(features) - train_weights(features[:-1])).norm() == pytest.approx(1, abs=1e-3)


def test_a_record_that_makes_the_model_raise_adds_nothing():
    model = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(torch.zeros(4, 2), freeze=False), torch.nn.Flatten())
    training, words = DPSGD(sample_rate=1, steps=1, noise_multiplier=1e-6), torch.tensor([[0], [99], [1], [-1], [1]])
    training.train(model, torch.optim.SGD(model.parameters(), lr=1), words, torch.zeros(5).long())
    assert model[0].weight[:, 0].tolist() == pytest.approx([0.5, 1, 0, 0], abs=1e-3)


def test_a_scikit_learn_teacher_neither_reads_nor_moves_the_torch_seed():
    draws = []

    class Network(GaussianNB):
        def fit(self, X, y):
            draws.append(torch.rand(len(X))[0].item())
            return super().fit(X, y)

    before, (features, labels) = torch.get_rng_state(), create_blobs(100)
    ensemble = PrivateEnsembleClassifier(Network(), 3, classes=[0, 1], epsilon=1, delta=1e-6, queries=1, seed=0)
    ensemble.fit(features.numpy(), labels.numpy())
    assert torch.equal(before, torch.get_rng_state())
    assert len(set(draws)) == 3


def test_batches_use_poisson_sampling():
    training = DPSGD(sample_rate=0.2, steps=1, noise_multiplier=1e-6)
    batches = [trained_weights(training, torch.eye(500), torch.zeros(500).long())[0] > 0.1 for _ in range(12)]
    assert np.mean(batches) == pytest.approx(0.2, abs=0.03)
    assert len({batch.sum() for batch in batches}) > 1


def test_training_neither_reads_nor_moves_the_torch_seed_and_leaves_no_gradient():
    def train_teacher():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2))
        before = torch.get_rng_state()
        training = DPSGD(sample_rate=0.3, steps=20, noise_multiplier=2)
        training.train(model, torch.optim.SGD(model.parameters(), lr=0.003), *create_blobs(1000))
        assert torch.equal(before, torch.get_rng_state())
        return model

    model, (features, labels) = train_teacher(), create_blobs(1000)
    assert not torch.equal(model[0].weight, train_teacher()[0].weight)
    assert (model.eval()(features).argmax(dim=1) == labels).float().mean() > 0.9
    assert all(part.grad is None and not vars(part) for part in model.parameters())
    assert not any(hasattr(layer, "activations") or layer._forward_hooks for layer in model.modules())


def test_nothing_that_was_trained_is_trained_again():
    training, records = DPSGD(sample_rate=0.5, steps=1, noise_multiplier=1), create_blobs(10)
    model, restored = create_zero_linear(4), create_zero_linear(4)
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.9)
    training.train(model, optimizer, *records)
    restored.load_state_dict(model.state_dict())
    nudged = copy.deepcopy(model)
    nudged.weight.data += 1
    for again in (model, nudged, restored, torch.nn.Sequential(model, create_zero_linear(2))):
        with pytest.raises(pa.InvalidInput, match="trained already"):
            training.train(again, torch.optim.SGD(again.parameters(), lr=1), *records)


@pytest.mark.parametrize("source", ["DPSGD", "a new DPSGD", "engines"])
def test_retrained_teachers_are_not_free_under_their_old_name(tmp_path, source):
    ledger = pa.Ledger(tmp_path / "budget.db", epsilon=5, delta=1e-4, neighbors="add-remove")
    settings, declared = {"sample_rate": 1, "steps": 1, "noise_multiplier": 5}, {"delta": 1e-5, "name": "models"}
    shared = DPSGD(**settings)

    def train_teacher():
        if source == "engines":
            return partial(teachers_from_engines, [create_engine((5, 1, 1))], noise="fixed", **declared)
        training = shared if source == "DPSGD" else DPSGD(**settings)
        trained_weights(training, *create_blobs(5))
        return partial(training.teachers, 1, **declared)

    def release_vote(teachers):
        pa.majority([[1]], teachers, classes=[0, 1], epsilon=1, delta=1e-5, ledger=ledger)

    declare = train_teacher()
    again = pa.Teachers(**declare().to_dict()) if source == "engines" else DPSGD(**settings).teachers(1, **declared)
    for teachers in (declare(), declare(), again, replace(again, training=None)):
        release_vote(teachers)
    assert ledger.spent.epsilon == pytest.approx(teachers.epsilon)
    with pytest.raises(pa.LedgerError, match="another training"):
        release_vote(train_teacher()())
    if source != "engines":
        with pytest.raises(pa.LedgerError, match="another training"):
            release_vote(DPSGD(**settings).teachers(1, **declared))


def test_teachers_are_named_only_after_their_training():
    training = DPSGD(sample_rate=1, steps=1, noise_multiplier=5)
    training.teachers(1, delta=1e-5, name="models")
    with pytest.raises(pa.InvalidInput, match="then name them"):
        trained_weights(training, *create_blobs(5))


def test_teachers_may_share_a_frozen_public_layer():
    training, public = DPSGD(sample_rate=0.5, steps=1, noise_multiplier=1), torch.nn.Linear(4, 4).requires_grad_(False)
    for head in (create_zero_linear(4), create_zero_linear(4)):
        training.train(torch.nn.Sequential(public, head), torch.optim.SGD(head.parameters(), lr=1), *create_blobs(10))
        assert head.weight.any()


def test_an_opacus_that_understates_epsilon_is_refused(monkeypatch):
    monkeypatch.setattr("opacus.__version__", "1.5.4")
    with pytest.raises(pa.InvalidInput, match="adaptive clipping"):
        teachers_from_engines([create_engine((1.0, 0.1, 5))], delta=1e-5, noise="fixed")


def test_bad_training_input_is_refused():
    training, (features, labels) = DPSGD(sample_rate=0.5, steps=1, noise_multiplier=1), create_blobs(10)
    for model, answers, cause in [
        (torch.nn.Sequential(torch.nn.BatchNorm1d(4), create_zero_linear(4)), labels, "mixes records"),
        (create_zero_linear(5), labels, "fails on a record of zeros"),
        (create_zero_linear(4), labels + 1, "from 0 to 1"),
        (create_zero_linear(4), labels[1:], "one label for each row"),
    ]:
        with pytest.raises(pa.InvalidInput, match=cause):
            training.train(model, torch.optim.SGD(model.parameters(), lr=1), features, answers)
    with pytest.raises(pa.InvalidInput, match="at most 1"):
        DPSGD(sample_rate=16, steps=1, noise_multiplier=1)


def test_the_guides_torch_examples_run(capsys):
    guide = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text("utf-8")
    names = {"engines": [create_engine((2.0, 0.1, 5)) for _ in range(3)]}
    for block in re.findall(r"```python no-run\n(.*?)```", guide, flags=re.DOTALL):
        exec(block, names)
    assert "all 11 teachers" in capsys.readouterr().out
    assert names["teachers"].count == 3
