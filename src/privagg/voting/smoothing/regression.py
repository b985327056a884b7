"""Estimates each row's vote shares from noisy ones, by Gaussian process regression with a known noise.

The shares are a smooth function of the features, plus a residual that is each row's own. The variances of both are
fitted to the noisy shares, so where the features are uninformative, a row's own votes decide.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import ndtr, softmax

from privagg.voting.darrm.cases import Floats
from privagg.voting.smoothing.basis import Basis, Singles
from privagg.voting.smoothing.simplex import project_to_simplex

_UPDATES = 3  # of the priors' amplitudes in each round
_MIN_VARIANCE = 1e-5  # of a share: keeps float32 Gram matrices definite
_RESIDUAL_VARIANCES = np.geomspace(1e-3, 1, 25)  # the candidates, as parts of the most that shares can vary
_PRIOR_SMOOTH, _PRIOR_RESIDUAL = 0.4, 0.05  # the same parts, as prior values for the smooth function and the residual
_PRIOR_WEIGHT = 2.0  # how many observed weights a prior value counts as
_RELEVANCES = np.array([1.0, 10.0, 100.0, 1000.0])  # a column may matter so many times more than the usual one
_RELEVANCE_ODDS = np.array([1.0, 0.03, 0.01, 0.003])
_MIN_EVIDENCE = 1.0  # in nats: what fitting the variances to pure noise may gain
_LOGIT_GAIN = 30.0  # the prior variance of logits, over that of shares
_SCALED_LOGIT_GAIN = 3.0  # a further factor for shares near 0, where a softmax is flatter
_LOGIT_STEPS = 25
_LOGIT_CELLS = 2_000_000  # rows times classes, above which the softmax model is too slow to repay its gain
_MAX_COMPETITORS, _QUADRATURE_POINTS = 8, 7  # for the probability of a wrong label
_MAX_CALIBRATED_CLASSES = 3  # with more, smoothed shares understate the top class, and are raised to a power
_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Observations:
    """(rows, classes) noisy vote shares less each row's mean, and for each row the variance of their noise."""

    shares: Floats
    variances: Floats


@dataclass(frozen=True)
class Model:
    """The fitted model of the vote shares.

    Attributes:
        amplitudes: The variance that each of the basis's priors gives a share.
        relevance: A factor on each function's prior variance, which singles out the columns that matter.
        residual: The variance of a share around the smooth function.
        smooth: (rows, classes) posterior means of the smooth function.
        uncertainty: Its posterior variance, on average over the rows.
        uses_features: Whether it fits better than a constant. If not, it is that constant.
    """

    amplitudes: Floats
    relevance: Floats
    residual: float
    smooth: Floats
    uncertainty: float
    uses_features: bool = True

    @classmethod
    def from_prior(cls, basis: Basis, classes: int) -> Model:
        priors, functions = basis.priors.shape
        amplitudes = np.full(priors, _PRIOR_SMOOTH / (classes * priors))
        return cls(amplitudes, np.ones(functions), _PRIOR_RESIDUAL / classes, np.zeros((1, classes)), 0.0)

    def prior_variances(self, basis: Basis) -> Floats:
        return np.asarray(self.amplitudes @ basis.priors * self.relevance + _MIN_VARIANCE**2)


class Estimate(NamedTuple):
    """(rows, classes) probabilities, and the share of rows on which the teachers' top class is expected to differ."""

    probabilities: Floats
    error_rate: float


class _Posterior(NamedTuple):
    weights: Floats
    determined: Floats  # for each function, the part of its prior variance that the observations remove
    evidence: float  # the log marginal likelihood, less a term that no prior changes


def refit_model(model: Model, basis: Basis, observations: Observations) -> Model:
    """Raise the marginal likelihood by MacKay's fixed-point updates, and find the posterior."""
    classes = observations.shares.shape[1]
    precisions = 1 / (observations.variances + model.residual)
    gram = _compute_gram(basis.values, precisions)
    moments = basis.values.T @ (observations.shares * precisions[:, None]).astype(np.float32)
    for _ in range(_UPDATES):
        fit = _compute_posterior(gram, moments, variances := model.prior_variances(basis))
        model = _update_priors(model, basis, (fit.weights**2).sum(axis=1) / variances / (classes - 1), fit.determined)
    variances = model.prior_variances(basis)
    fit = _compute_posterior(gram, moments, variances)
    constant = _compute_posterior(gram[:1, :1], moments[:1], variances[:1])
    # Features that explain nothing would only add noise, and then the residual is all that there is.
    uses_features = fit.evidence > constant.evidence + _MIN_EVIDENCE
    fit, usual = (fit, _PRIOR_RESIDUAL) if uses_features else (constant, _PRIOR_SMOOTH)
    smooth = (basis.values[:, : len(fit.weights)] @ fit.weights.astype(np.float32)).astype(np.float64)
    uncertainty = fit.determined.sum() / precisions.sum()
    errors = ((observations.shares - smooth) ** 2).sum(axis=1) / (classes - 1) + uncertainty

    def compute_misfit(residual: float) -> float:
        spreads = observations.variances + residual
        penalty = _PRIOR_WEIGHT * np.log(residual * classes / usual) ** 2
        return float((classes - 1) * np.sum(errors / spreads + np.log(spreads)) + penalty)

    residual = min(_RESIDUAL_VARIANCES / classes, key=compute_misfit)
    return replace(model, residual=residual, smooth=smooth, uncertainty=uncertainty, uses_features=uses_features)


def refit_scaled_model(scaled: Model, basis: Basis, observations: Observations, scale: float) -> tuple[Model, Model]:
    """`refit_model` for shares that vary by about `scale` around their base rates, where votes vary by about 1.

    Returns the model in units of `scale`, for the next refit, and in the units of the observations.
    """
    precisions = 1 / observations.variances
    base_rates = precisions @ observations.shares / precisions.sum()
    noise_energy = (len(base_rates) - 1) / precisions.sum()
    base_rates *= 1 - noise_energy / max(
        float(base_rates @ base_rates), noise_energy
    )  # James-Stein, towards equal rates
    normalized = Observations((observations.shares - base_rates) / scale, observations.variances / scale**2)
    scaled = refit_model(scaled, basis, normalized)
    return scaled, replace(
        scaled,
        amplitudes=scaled.amplitudes * scale**2 * _SCALED_LOGIT_GAIN,
        residual=scaled.residual * scale**2,
        smooth=scaled.smooth * scale + base_rates,
        uncertainty=scaled.uncertainty * scale**2,
    )


def sharpen_model(model: Model, basis: Basis, observations: Observations) -> Model:
    """Average the smooth function with a softmax of the same basis, which can be flat where the teachers agree."""
    rows, classes = observations.shares.shape
    if not model.uses_features or rows * classes > _LOGIT_CELLS:
        return model
    targets = (observations.shares + 1 / classes).astype(np.float32)
    precisions = (1 / (observations.variances + model.residual)).astype(np.float32)[:, None]
    variances = _LOGIT_GAIN * model.prior_variances(basis)[:, None]
    # Each weight is scaled by its curvature, so that few steps are enough.
    curvatures = np.einsum("ij,ij,i->j", basis.values, basis.values, precisions[:, 0])[:, None] / _LOGIT_GAIN
    scales = 1 / np.sqrt(1 / variances + curvatures)

    def predict_shares(weights: Floats) -> Singles:
        return np.asarray(softmax(basis.values @ weights.astype(np.float32), axis=1))

    def compute_loss(point: Floats) -> tuple[float, Floats]:
        weights = point.reshape(-1, classes) * scales
        fitted = predict_shares(weights)
        slopes = precisions * (fitted - targets)
        gradient = basis.values.T @ (fitted * (slopes - (fitted * slopes).sum(axis=1, keepdims=True)))
        value = np.sum(slopes * (fitted - targets), dtype=np.float64) + np.sum(weights**2 / variances)
        return value / 2, ((gradient + weights / variances) * scales).ravel()

    best = minimize(
        compute_loss, np.zeros(scales.size * classes), jac=True, method="L-BFGS-B", options={"maxfun": _LOGIT_STEPS}
    )
    fitted = predict_shares(best.x.reshape(-1, classes) * scales)
    return replace(model, smooth=(model.smooth + fitted - 1 / classes) / 2)


def estimate_shares(model: Model, observations: Observations) -> tuple[Floats, Floats]:
    """Each row's estimated shares, and the probability that another class really has more votes than its top one."""
    row_weight = model.residual / (model.residual + observations.variances)
    shares = model.smooth + row_weight[:, None] * (observations.shares - model.smooth)
    deviations = np.sqrt(row_weight * observations.variances + (1 - row_weight) ** 2 * model.uncertainty)[:, None]
    rivals = min(shares.shape[1], _MAX_COMPETITORS)
    ranked = np.sort(np.partition(shares, -rivals, axis=1)[:, -rivals:], axis=1)
    leads = (ranked[:, -1:] - ranked[:, :-1]) / deviations
    # The top class stays ahead if its error is above each competitor's less the lead: integrate over that error.
    points, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    ahead = sum(weight * ndtr(leads + point).prod(axis=1) for point, weight in zip(points, weights, strict=True))
    return shares, np.maximum(1 - ahead / weights.sum(), ndtr(-leads[:, -1] / np.sqrt(2)))


def build_estimate(model: Model, basis: Basis, observations: Observations) -> Estimate:
    """The final probabilities, after the last release."""
    shares, error_rates = estimate_shares(sharpen_model(model, basis, observations), observations)
    weights = project_to_simplex(shares) ** np.sqrt(max(1, shares.shape[1] / _MAX_CALIBRATED_CLASSES))
    return Estimate(weights / weights.sum(axis=1, keepdims=True), float(error_rates.mean()))


def _compute_gram(values: Singles, precisions: Floats) -> Floats:
    gram = np.zeros((values.shape[1],) * 2)
    roots = np.sqrt(precisions).astype(np.float32)[:, None]
    for start in range(0, len(values), _BLOCK_ROWS):
        block = values[start : start + _BLOCK_ROWS] * roots[start : start + _BLOCK_ROWS]
        gram += block.T @ block
    return gram


def _compute_posterior(gram: Floats, moments: Singles, variances: Floats) -> _Posterior:
    roots = np.sqrt(variances)[:, None]
    system = gram * roots * roots.T
    system[np.diag_indices(len(gram))] += 1 + _MIN_VARIANCE * system.diagonal().max()
    inverse_factor = lapack.dtrtri(np.linalg.cholesky(system), lower=True)[0]
    whitened = inverse_factor @ (roots * moments)
    determined = np.maximum(1 - (inverse_factor**2).sum(axis=0), _MIN_VARIANCE**2)
    evidence = np.sum(whitened**2) / 2 + (moments.shape[1] - 1) * np.log(inverse_factor.diagonal()).sum()
    return _Posterior(roots * (inverse_factor.T @ whitened), determined, evidence)


def _update_priors(model: Model, basis: Basis, observed: Floats, expected: Floats) -> Model:
    """Each variance moves by the ratio of its weights' squares, over their prior variance, to what it predicts."""
    classes = model.smooth.shape[1]
    belief, usual = _PRIOR_WEIGHT / (classes - 1), Model.from_prior(basis, classes).amplitudes
    parts = model.amplitudes[:, None] * basis.priors * model.relevance / model.prior_variances(basis)
    amplitudes = (model.amplitudes * (parts @ observed) + belief * usual) / (parts @ expected + belief)
    relevance, linear = model.relevance.copy(), slice(1, 1 + basis.linear)
    relevance[linear] = _compute_relevance(relevance[linear], observed[linear], expected[linear], classes)
    return replace(model, amplitudes=np.minimum(amplitudes, 1), relevance=relevance)


def _compute_relevance(current: Floats, observed: Floats, expected: Floats, classes: int) -> Floats:
    """Each column's posterior relevance, as a geometric mean, with the other columns' held fixed."""
    rest = np.maximum(1 - expected, _MIN_VARIANCE)
    signals = np.outer(expected / (rest * current), _RELEVANCES)  # a weight's prior variance over its noise's
    scores = (observed / (expected * rest))[:, None]  # its squared estimate over that noise
    likelihoods = (classes - 1) / 2 * (scores * signals / (1 + signals) - np.log1p(signals))
    return np.asarray(np.exp(softmax(likelihoods + np.log(_RELEVANCE_ODDS), axis=1) @ np.log(_RELEVANCES)))
