"""Declares teachers from the steps that Opacus's privacy engines recorded. Proof: docs/proofs/shards.md."""

import hashlib
import warnings
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context
from typing import Literal
from uuid import uuid4

import opacus
from opacus import PrivacyEngine
from opacus.accountants import PRVAccountant

from privagg.errors import Arg, InvalidInput
from privagg.privacy.parameters import validate_probability
from privagg.voting.teachers import Teachers

type History = tuple[tuple[float, float, int], ...]
"""Opacus's runs of (noise multiplier, sample rate, steps)."""

_MIN_OPACUS_VERSION = (1, 6)


def teachers_from_engines(
    engines: Iterable[PrivacyEngine],
    *,
    delta: float,
    noise: Literal["fixed", "shared"],
    overlap: int | None = None,
    name: str | None = None,
) -> Teachers:
    """Declare one teacher for each engine, once its training has ended, at the largest epsilon among them.

    An engine records only its noise multipliers, sample rates and steps. The caller must ensure the rest: Poisson
    sampling, seeds that are secret, and settings that don't depend on the records. `DPSGD` ensures all three.

    Args:
        delta: Each teacher's delta, at which its epsilon is computed.
        noise: "fixed" if the teachers' noise is independent, "shared" if they may have started from one seed.
        overlap: The most teachers that one record reaches: 1 for `random_shards`. By default, all of them.
        name: What a ledger knows these trained models by. It refuses other engines under the same name.
    """
    if tuple(map(int, opacus.__version__.split(".")[:2])) < _MIN_OPACUS_VERSION:
        raise InvalidInput(
            f"Opacus {opacus.__version__} records too much noise under adaptive clipping, which understates epsilon: "
            "train with Opacus 1.6 or later"
        )
    engines = list(engines) if isinstance(engines, Iterable) else []
    if not engines or not all(isinstance(engine, PrivacyEngine) for engine in engines):
        raise InvalidInput(t"{Arg('engines', bare=True)} must be a list of opacus.PrivacyEngine, one for each teacher")
    if len({id(engine.accountant) for engine in engines}) < len(engines):
        raise InvalidInput("one engine is listed twice: train each teacher with an engine of its own")
    if noise not in ("fixed", "shared"):
        raise InvalidInput(t"{Arg('noise', noise)} must be fixed or shared, since a trained model keeps its noise")
    histories = [tuple(map(tuple, engine.accountant.history)) for engine in engines]
    for index, history in enumerate(histories):
        if not history:
            raise InvalidInput(f"engines[{index}] has taken no step: declare the teachers after training them")
        if not all(multiplier > 0 and 0 < rate <= 1 for multiplier, rate, _ in history):
            raise InvalidInput(f"engines[{index}] isn't private: train with noise, and a sample rate of at most 1")
    epsilon = max(compute_epsilon_bound(history, delta) for history in set(histories))
    # The mark stays on each engine, so declaring the same ones again gives the same teachers.
    marks = [vars(engine.accountant).setdefault("_privagg_training", uuid4().hex) for engine in engines]
    training = hashlib.sha256(repr((marks, histories)).encode()).hexdigest()
    return Teachers(
        len(engines), epsilon, delta, overlap=overlap, noise=noise, neighbors="add-remove", name=name, training=training
    )


def compute_epsilon_bound(history: History, delta: float) -> float:
    """An upper bound, whichever accountant the engine had: the RDP one is loose, and the GDP one can be too low."""
    if validate_probability("delta", delta) == 0:
        raise InvalidInput(t"DP-SGD adds Gaussian noise, which needs delta above 0: try {Arg('delta', 1e-6)}")
    accountant = PRVAccountant()
    accountant.history = list(history)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the range of orders that only sizes its grid
            estimate = accountant.get_epsilon(delta)
            # Opacus adds eps_error to its estimate, and the default of 0.01 is a ninth of an epsilon of 0.09.
            error = min(0.01, max(1e-4, estimate / 200))
            epsilon = max(error, accountant.get_epsilon(delta, eps_error=error))
    except (ValueError, RuntimeError) as failure:
        raise InvalidInput(t"Opacus can't bound epsilon at {Arg('delta', delta)}: try 1e-10 to 1e-4") from failure
    # A ledger pins the declaration, so it shouldn't move with the last bits of a Fourier transform.
    return float(Context(prec=4, rounding=ROUND_CEILING).create_decimal(float(epsilon)))
