"""LNMax: the top class after Laplace noise on the counts. Proof: docs/proofs/majority.md, section 4."""

from dataclasses import dataclass

from privagg.privacy.composition import Cost, compute_total_cost, find_step_budget, fits_budget
from privagg.privacy.noise import Noise
from privagg.voting import draws
from privagg.voting.curves import compute_upset_rates, get_margins, laplace_tail
from privagg.voting.darrm.cases import Floats
from privagg.voting.draws import Integers
from privagg.voting.inputs.tallies import SparseTally, Tally
from privagg.voting.mechanisms.base import Calibrated, Mechanism, Method, require_query_count
from privagg.voting.request import Request


@dataclass(frozen=True)
class LaplaceMax(Mechanism):
    """The top class after Laplace noise on the counts. Each query is `epsilon`-DP."""

    epsilon: float

    kind = "laplace-max"
    needs_teacher_noise = False

    def fits_request(self, request: Request) -> bool:
        return fits_budget(request.query_count, Cost(self.epsilon, 0.0), request.budget)

    def error_probabilities(self, request: Request) -> Floats:
        size, scale = request.teachers.count, self.get_scale(request)
        if len(request.classes) == 2:
            return laplace_tail(get_margins(size) / scale)
        return compute_upset_rates(size, len(request.classes), laplace_tail, scale)

    def get_scale(self, request: Request) -> float:
        """The scale of the noise on each count, or on the lead between two classes."""
        return 2 * request.teachers.overlap / self.epsilon

    def describe_method(self, request: Request) -> str:
        target = "the lead" if len(request.classes) == 2 else "each count"
        return f"the top class after Laplace noise of scale {self.get_scale(request):.4g} on {target}"

    def _decide_block(self, tally: Tally, request: Request, noise: Noise) -> Integers:
        size, overlap = request.teachers.count, request.teachers.overlap
        if isinstance(tally, SparseTally):
            return draws.draw_noisy_max(tally, len(request.classes), "laplace", self.get_scale(request), noise)
        if tally.shape[1] == 2:
            leads = 2 * draws.count_yes_votes(tally, size, noise) - size
            return draws.sign_winner(noise.add_laplace(leads, 2 * overlap, self.epsilon), noise)
        return draws.draw_plurality(noise.add_laplace(tally.T, 2 * overlap, self.epsilon).T, noise)


def _calibrate_lnmax(request: Request, _: Noise) -> Calibrated:
    step = find_step_budget(request.query_count, request.budget, 0.0)
    return LaplaceMax(step.epsilon), compute_total_cost(request.query_count, step, request.budget)


METHODS = {"lnmax": Method(_calibrate_lnmax, (require_query_count,))}
