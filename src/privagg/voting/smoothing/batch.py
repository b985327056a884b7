"""When a batch of a plan's queries is smoothed, and what it may spend. Proof: docs/proofs/smoothing.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from privagg.errors import Arg, InvalidInput, NotEnoughData
from privagg.privacy.filters import GDP, KeyedFilter
from privagg.privacy.gaussian import compute_gaussian_epsilon
from privagg.privacy.noise import FLOAT_MARGIN, Noise
from privagg.voting.inputs.tallies import Tally, to_dense
from privagg.voting.inputs.votes import Votes
from privagg.voting.mechanisms import Mechanism
from privagg.voting.mechanisms.gnmax import MIN_QUERIES_TO_SMOOTH, GaussianMax
from privagg.voting.request import Request
from privagg.voting.signal import RECOMMENDED_SIGNAL_RATIO, compute_min_signal, compute_signal
from privagg.voting.smoothing.basis import Basis, make_basis
from privagg.voting.smoothing.features import as_features
from privagg.voting.smoothing.regression import Estimate
from privagg.voting.smoothing.rounds import estimate_from_votes
from privagg.voting.smoothing.soft_rounds import estimate_from_probabilities

_MAX_CELLS = 20_000_000  # rows times classes, which are held in memory several times over
_MAX_PROBABILITY_CELLS = 250_000_000  # the same times teachers, at two bytes each
# For each class past the second. Below it, probabilities are too flat to rank the classes as well as votes do.
_PROBABILITY_SIGNAL_PER_CLASS = 15.0


@dataclass(frozen=True)
class Batch:
    """Queries that share the `mu` which GNMax would have spent on them one by one."""

    basis: Basis
    request: Request
    mu: float

    def check_signal(self) -> None:
        """Refuse labels that would be near chance, and name the settings that would work."""
        request, teachers = self.request, self.request.teachers
        min_signal, signal = compute_min_signal(len(request.classes)), compute_signal(teachers, self.mu)
        if signal >= min_signal:
            return
        factor, row_count = RECOMMENDED_SIGNAL_RATIO * min_signal / signal, len(self.basis.values)
        has_overlap = teachers.overlap > 1
        plan_mu = factor * self.mu * math.sqrt(request.query_count / row_count)
        epsilon = math.ceil(10 * compute_gaussian_epsilon(plan_mu, request.budget.delta)) / 10
        overlap_hint = t"if a record reaches only one teacher, declare {Arg('overlap', 1)}; or " if has_overlap else ""
        batch_hint = "label more of the plan's queries in one call, or " if row_count < request.query_count else ""
        raise NotEnoughData(
            t"these labels would nearly be guesses, with {teachers.count:,} teachers for {len(request.classes):,} "
            t"classes at this budget: {overlap_hint}{batch_hint}use about {math.ceil(factor * teachers.count):,} "
            t"teachers, or {Arg('epsilon', epsilon)}; {Arg('method', 'gnmax')} answers anyway"
        )

    def prepare_estimator(self, votes: Votes, tally: Tally) -> tuple[Callable[[Noise], Estimate], str]:
        """The function to run after the charge, and its description. It uses probabilities where those do better."""
        teachers, class_count = self.request.teachers, len(self.request.classes)
        prefers_probabilities = (
            compute_signal(teachers, self.mu) >= _PROBABILITY_SIGNAL_PER_CLASS * (class_count - 2)
            and teachers.count * votes.queries * class_count <= _MAX_PROBABILITY_CELLS
        )
        if prefers_probabilities and votes.load_probabilities is not None:
            estimate, subject = partial(estimate_from_probabilities, votes.load_probabilities()), "probabilities"
        else:
            estimate, subject = partial(estimate_from_votes, to_dense(tally, class_count)), "counts"
        reason = f"the top class after Gaussian noise on the {subject}, which are then averaged over similar rows"
        return lambda noise: estimate(self.basis, teachers, KeyedFilter(GDP(self.mu), noise)), reason


def prepare_batch(features: object, queries: int, mechanism: Mechanism, request: Request) -> Batch | str:
    """Check and encode the features, which spends nothing. Returns why they can't help, if so."""
    matrix = as_features(features, queries)
    if request.free_text:
        raise InvalidInput(
            t"{Arg('features')} needs the same possible answers on every row: list them in {Arg('classes')}"
        )
    if type(mechanism) is not GaussianMax:
        return "only gnmax can use them"
    if queries < MIN_QUERIES_TO_SMOOTH:
        return f"smoothing needs at least {MIN_QUERIES_TO_SMOOTH} rows"
    if queries * len(request.classes) > _MAX_CELLS:
        return f"rows times classes is above {_MAX_CELLS:,}"
    return Batch(make_basis(matrix), request, mechanism.mu * math.sqrt(queries) / FLOAT_MARGIN)
