"""Trains a PyTorch teacher with DP-SGD, under settings that don't depend on its shard. Proof: docs/proofs/shards.md."""

import contextlib
import copy
import hashlib
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from uuid import uuid4

import numpy as np
import torch
from numpy.typing import NDArray
from opacus.validators import ModuleValidator

from privagg.errors import Arg, InvalidInput
from privagg.integrations.opacus.engines import compute_epsilon_bound
from privagg.privacy.noise import COIN_BITS, Noise
from privagg.privacy.parameters import validate_integer, validate_positive
from privagg.voting.teachers import Teachers

type _Weights = dict[str, torch.Tensor]

_ROUNDING_MARGIN = 1 + 2.0**-10  # covers the float64 rounding of a sum of up to a million clipped gradients
_TRAINED_ATTRIBUTE = "_privagg_trained"  # on modules and optimizers, where it survives copies and pickles
_TRAINED_WEIGHTS: set[bytes] = set()  # digests, which follow a state_dict into another model
_LAST_RUNS: dict[DPSGD, str] = {}  # by settings, for teachers that an equal object declares


@dataclass
class _RunState:
    """The state by which a ledger distinguishes training runs."""

    last_run: str | None = None
    named_before_training: bool = False


@dataclass(frozen=True, kw_only=True)
class DPSGD:
    """Public settings of DP-SGD, the same for every shard whatever its size.

    Attributes:
        sample_rate: The probability that a record joins a step's batch.
        steps: The number of gradient steps.
        noise_multiplier: The deviation of the noise on a batch's summed gradient, in units of `max_grad_norm`.
        max_grad_norm: The length to which each record's gradient is clipped.
    """

    sample_rate: float
    steps: int
    noise_multiplier: float
    max_grad_norm: float = 1.0
    _state: _RunState = field(default_factory=_RunState, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if validate_positive("sample_rate", self.sample_rate) > 1:
            raise InvalidInput(t"{Arg('sample_rate', bare=True)} must be at most 1, not {self.sample_rate!r}")
        validate_integer("steps", self.steps)
        validate_positive("noise_multiplier", self.noise_multiplier)
        validate_positive("max_grad_norm", self.max_grad_norm)

    def teachers(self, count: int, *, delta: float, overlap: int | None = None, name: str | None = None) -> Teachers:
        """Declare `count` models that went through `train`. Arguments are as for `teachers_from_engines`.

        After any further `train`, a ledger refuses the same name. With none, the models are taken as trained earlier.
        """
        training = self._state.last_run or _LAST_RUNS.get(self)
        self._state.named_before_training |= name is not None and self._state.last_run is None
        epsilon = compute_epsilon_bound(((self.noise_multiplier, self.sample_rate, self.steps),), delta)
        return Teachers(
            count, epsilon=epsilon, delta=delta, overlap=overlap, neighbors="add-remove", name=name, training=training
        )

    def train(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, features: torch.Tensor, labels: torch.Tensor
    ) -> None:
        """Train a model on the CPU, in place, on the cross-entropy of its logits and labels numbered from 0.

        The optimizer gets the noisy *sum* of a batch's gradients, since a mean would divide by a private size.
        A model goes through this once, since its epsilon covers one run: trained weights and optimizers are refused.
        """
        if self._state.named_before_training:
            raise InvalidInput("a ledger can't tell new teachers from old ones if named first: train, then name them")
        if not {part for group in optimizer.param_groups for part in group["params"]} <= set(model.parameters()):
            raise InvalidInput("the optimizer belongs to another model: make one from each teacher's own parameters")
        noise = Noise()
        thresholds = np.full(len(features), math.floor(self.sample_rate * 2**COIN_BITS))
        parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        sizes = [parameter.numel() for parameter in parameters.values()]
        # Dropout draws once for each record, so torch's shared generator would carry a count to the next teacher.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(noise.sample_integers(2**62, 1)[0]))
            probe = _make_probe(model, parameters, features, labels)
            with _enforce_single_run(model, optimizer):
                self._state.last_run = _LAST_RUNS[self] = uuid4().hex
                for _ in range(self.steps):
                    batch = torch.as_tensor(noise.sample_bernoulli(thresholds))
                    gradients = _compute_safe_gradients(probe, parameters, features[batch], labels[batch])
                    total = _sum_clipped(gradients, self.max_grad_norm)
                    noisy = noise.add_gaussian(total, self.max_grad_norm * _ROUNDING_MARGIN, 1 / self.noise_multiplier)
                    for parameter, part in zip(parameters.values(), torch.as_tensor(noisy).split(sizes), strict=True):
                        parameter.grad = part.view_as(parameter).to(parameter.dtype)
                    optimizer.step()
        model.zero_grad()


@contextlib.contextmanager
def _enforce_single_run(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Reject a model or optimizer from a previous run, and mark those of this run, even if it is interrupted."""
    initial = _hash_weights(model)
    if initial & _TRAINED_WEIGHTS or any(hasattr(part, _TRAINED_ATTRIBUTE) for part in (optimizer, *model.modules())):
        raise InvalidInput(
            t"this {Arg('model', bare=True)} or its optimizer has been trained already, and a second run would exceed "
            t"its epsilon: build new ones, and raise {Arg('steps')} to train for longer"
        )
    layers = [layer for layer in model.modules() if any(part.requires_grad for part in layer.parameters(False))]
    for part in (optimizer, *layers):
        setattr(part, _TRAINED_ATTRIBUTE, True)
    try:
        yield
    finally:
        _TRAINED_WEIGHTS.update(_hash_weights(model) - initial)


def _hash_weights(model: torch.nn.Module) -> set[bytes]:
    return {hashlib.sha256(part.detach().double().numpy().tobytes()).digest() for part in model.parameters()}


def _make_probe(
    model: torch.nn.Module, weights: _Weights, features: torch.Tensor, labels: torch.Tensor
) -> torch.nn.Module:
    """A copy, tested on an all-zero record. Only it sees records, so no activation can stay in the model."""
    if not (torch.is_tensor(features) and torch.is_tensor(labels) and labels.shape == features.shape[:1]):
        raise InvalidInput("features and labels must be tensors, with one label for each row of features")
    probe = copy.deepcopy(model)
    if not ModuleValidator.is_valid(probe.train()):
        raise InvalidInput("the model mixes records, as BatchNorm does: pass it through opacus's ModuleValidator.fix")
    blank = features.new_zeros(1, *features.shape[1:])
    try:
        classes = probe(blank).shape[-1]
        _compute_gradients(probe, weights, blank, torch.zeros(1, dtype=torch.int64))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InvalidInput(
            f"the model fails on a record of zeros ({cause}): check its input, and that torch.func.vmap can run it"
        ) from error
    if labels.dtype != torch.int64 or ((labels < 0) | (labels >= classes)).any():
        raise InvalidInput(f"labels must be int64 numbers from 0 to {classes - 1}, one for each of the model's outputs")
    return probe


def _compute_gradients(
    probe: torch.nn.Module, weights: _Weights, features: torch.Tensor, labels: torch.Tensor
) -> NDArray[np.float64]:
    """One row for each record: the gradient of its loss. The model sees a batch of one, so no layer can mix records."""

    def compute_loss(weights: _Weights, record: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        logits = torch.func.functional_call(probe, weights, (record[None],))
        return torch.nn.functional.cross_entropy(logits, label[None])

    per_record_gradient = torch.func.vmap(torch.func.grad(compute_loss), in_dims=(None, 0, 0), randomness="different")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        blocks = per_record_gradient(weights, features, labels).values()
    return np.hstack([block.reshape(len(labels), -1).double().numpy() for block in blocks])


def _compute_safe_gradients(
    probe: torch.nn.Module, weights: _Weights, features: torch.Tensor, labels: torch.Tensor
) -> NDArray[np.float64]:
    """A record that makes the model raise adds nothing, where it would otherwise end the training when first drawn."""
    if len(labels):
        with contextlib.suppress(Exception):
            return _compute_gradients(probe, weights, features, labels)
    if len(labels) < 2:
        return np.zeros((len(labels), sum(weight.numel() for weight in weights.values())))
    halves = zip(features.chunk(2), labels.chunk(2), strict=True)
    return np.vstack([_compute_safe_gradients(probe, weights, *half) for half in halves])


def _sum_clipped(gradients: NDArray[np.float64], limit: float) -> NDArray[np.float64]:
    """A record whose gradient isn't finite adds nothing, where it would otherwise show as a model full of NaN."""
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(gradients, axis=1)
        usable = np.isfinite(norms)
        return np.asarray((limit / np.maximum(norms[usable], limit)) @ gradients[usable])
