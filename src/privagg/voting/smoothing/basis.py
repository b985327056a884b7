"""Functions of the public features from which the teachers' vote shares are modelled, with priors on their weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from privagg.privacy.noise import Noise
from privagg.voting.darrm.cases import Floats
from privagg.voting.smoothing.features import Matrix

Singles = NDArray[np.float32]

_MAX_RAW_COLUMNS = 600  # columns that are used as they are; more are reduced to principal components
_COMPONENTS = 300
_MAX_SPARSE = 10_000  # sparse columns that are kept, the fullest first
_LANDMARKS = 200  # rows that each kernel is centred on
_SAMPLE = 4000  # rows that set each column's centre and scale
_TAIL = 0.002  # the share of a column at each end that is clipped, so that an outlier can't set the scale
_BLOCK_ROWS = 4096
_RANK_TOLERANCE = 1e-4  # of a kernel's largest eigenvalue; below it, float32 holds only rounding


@dataclass(frozen=True)
class Basis:
    """The functions, evaluated on the rows.

    Attributes:
        values: (rows, functions). The first function is constant, and the next `linear` are the columns themselves.
        priors: (priors, functions) variances of the weights. Each prior gives the vote shares a variance of 1.
    """

    values: Singles
    priors: Floats
    linear: int


def make_basis(features: Matrix) -> Basis:
    """A linear term and a Nystrom approximation of a Laplacian kernel, each in raw units and in standardised ones.

    Raw units suit pixels and embeddings, and standardised ones suit tables. The noisy votes decide between them.
    """
    noise = Noise(seed=0)  # these draws touch only public rows
    count = features.shape[0]
    sample = noise.sample_subset(count, min(count, _SAMPLE))
    with np.errstate(all="ignore"):
        columns, units = _standardise_columns(features, sample)
        if columns.shape[1] > _MAX_RAW_COLUMNS:
            columns, units = _standardise_columns(_principal_components(columns, units, sample, noise), sample)
    columns = columns.toarray() if sparse.issparse(columns) else columns
    columns -= columns[sample].mean(axis=0)
    variances = columns[sample].var(axis=0, dtype=np.float64)
    blocks, linear_priors = [np.ones((count, 1), np.float32), columns], []
    for metric in (units**2, np.ones(len(units))) if variances.any() else ():
        linear_priors.append(metric / (metric @ variances))
        landmarks = noise.sample_subset(count, min(count, _LANDMARKS))
        blocks.append(_kernel_functions(columns, linear_priors[-1].astype(np.float32), landmarks))
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    priors = [np.pad(prior, (1, len(owners) - 1 - len(prior))) for prior in linear_priors]
    priors += [(owners == block) * 1.0 for block in range(len(blocks)) if block != 1]
    return Basis(np.hstack(blocks), np.array(priors), columns.shape[1])


def _standardise_columns(features: Matrix, sample: NDArray[np.int64]) -> tuple[Matrix, Floats]:
    """The columns that vary, in float32 and in units of their own, and those units. A gap takes its column's mean."""
    if sparse.issparse(features):
        holders = np.bincount(features[sample].indices)
        features = features[:, np.argsort(-holders, kind="stable")[: min(np.count_nonzero(holders), _MAX_SPARSE)]]
        if features.shape[1] <= _MAX_RAW_COLUMNS:
            return _standardise_columns(features.astype(np.float32).toarray(), sample)
        features.data = np.nan_to_num(features.data, nan=0, posinf=0, neginf=0)
        # A column is brought to the length that an indicator has at most, so that amounts don't drown words.
        lengths = np.sqrt(features.power(2).mean(axis=0))
        return (features @ sparse.diags_array(1 / np.maximum(lengths, 1))).astype(np.float32), np.ones(len(lengths))
    seen = np.ma.masked_invalid(features[sample].astype(np.float64))
    ranked, last = np.sort(seen.filled(np.inf), axis=0), np.maximum(seen.count(axis=0) - 1, 0)
    cut = (_TAIL * last).astype(int)
    low, high = (np.take_along_axis(ranked, rank[None], axis=0)[0] for rank in (cut, last - cut))
    kept = np.flatnonzero((low < high) & np.isfinite(high - low))
    low, high = low[kept], high[kept]
    shares = (np.clip(seen[:, kept], low, high) - low) / (high - low)
    centres = low + (high - low) * shares.mean(axis=0).filled(0)
    # An indicator keeps its unit, or else a rare category would outweigh every other column.
    is_indicator = ((shares == 0) | (shares == 1)).all(axis=0).filled(True)
    units = (high - low) * np.where(is_indicator, 1, shares.std(axis=0).filled(1))
    columns = np.empty((len(features), len(kept)), np.float32)
    for start in range(0, len(features), _BLOCK_ROWS):
        block = (np.clip(features[start : start + _BLOCK_ROWS][:, kept], low, high) - centres) / units
        columns[start : start + _BLOCK_ROWS] = np.nan_to_num(block, copy=False)
    return columns, units / units.max(initial=0)


def _principal_components(columns: Any, units: Floats, sample: NDArray[np.int64], noise: Noise) -> Singles:
    """Randomised subspace iteration on a sample of the rows, in raw units."""
    raw = units.astype(np.float32)[:, None]
    rows = columns[sample]
    scores = noise.sample_integers(2, (len(sample), min(len(sample), _COMPONENTS))).astype(np.float32) - 0.5
    for _ in range(2):
        scores = np.linalg.qr(rows @ (raw**2 * (rows.T @ scores)))[0]
    directions = np.linalg.svd(raw * (rows.T @ scores), full_matrices=False)[0]
    return np.asarray(columns @ (raw * directions))


def _kernel_functions(columns: Singles, metric: Singles, landmarks: NDArray[np.int64]) -> Singles:
    """Functions whose inner products approximate exp(-distance), where a typical distance is 1."""
    lengths = np.einsum("ij,ij,j->i", columns, columns, metric)
    squares = (lengths[:, None] + lengths[landmarks]) / 2 - columns @ (columns[landmarks] * metric).T
    kernel = np.exp(-np.sqrt(np.maximum(squares, 0)))
    values, vectors = np.linalg.eigh(kernel[landmarks].astype(np.float64))
    kept = values > _RANK_TOLERANCE * values[-1]
    functions = kernel @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    functions -= functions.mean(axis=0)
    return np.asarray(functions / np.sqrt(np.mean(np.einsum("ij,ij->i", functions, functions))))
