"""Linear programs that grow by rows, on HiGHS. Each maximises gains @ x, with x in [0, 1] unless it is free."""

import highspy
import numpy as np
from numpy.typing import NDArray

from privagg.voting.darrm.cases import Floats
from privagg.voting.darrm.screen import find_peaks

Indices = NDArray[np.integer]
Options = dict[str, bool | str | float]

_NEGLIGIBLE = 1e-10  # an entry of a row, whose limit is about 1
_PRIMAL: Options = {"solver": "simplex", "simplex_strategy": 4}
_DUAL: Options = {"solver": "simplex", "simplex_strategy": 1}
_INTERIOR: Options = {"solver": "ipm", "ipm_iteration_limit": 300}
_OPTIONS: Options = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,  # the rows are scaled already, and rescaling by their tiny tails ruins a warm start
    "dual_simplex_cost_perturbation_multiplier": 0.0,  # it would swamp the tie-break, and undoing it then stalls
    "primal_feasibility_tolerance": 1e-8,
    "dual_feasibility_tolerance": 1e-7,
    "small_matrix_value": 1e-12,
}


class SparseProgram:
    """For rows with few entries. The solver sees every variable."""

    def __init__(self, gains: Floats, free: int = 0) -> None:
        """`free` more variables follow, without gains or bounds."""
        self._solver = _set_options(highspy.Highs(), _OPTIONS)
        self._solver.addVars(len(gains), np.zeros(len(gains)), np.ones(len(gains)))
        self._solver.changeColsCost(len(gains), np.arange(len(gains), dtype=np.int32), -gains)
        self._solver.addVars(free, np.full(free, -np.inf), np.full(free, np.inf))

    def add_rows(self, rows: Floats, limits: Floats, columns: Indices | None = None) -> None:
        """Require rows @ x <= limits. `columns` names the variable of each entry, if rows don't start at the first."""
        self._solver.addRows(len(limits), np.full(len(limits), -np.inf), limits, *_compress_lines(rows, columns))

    def find_optimum(self) -> Floats:
        _run_solver(self._solver, _DUAL, _PRIMAL)
        return np.nan_to_num(self._solver.getSolution().col_value)


class DenseProgram:
    """For dense rows and an optimum that is mostly zeros, by column generation.

    The solver sees a few of the variables, and is given more while their reduced gains are above `min_gain`.
    Neighbouring variables have nearly the same column, so only the local peaks are added.
    """

    def __init__(self, gains: Floats, first: Indices, min_gain: float) -> None:
        self._solver, self._gains, self._min_gain = _set_options(highspy.Highs(), _OPTIONS), gains, min_gain
        self._rows, self._used = np.empty((0, len(gains))), first[:0]
        self._add_columns(first)

    def add_rows(self, rows: Floats, limits: Floats) -> None:
        """Require rows @ x <= limits."""
        self._rows = np.vstack([self._rows, rows])
        self._solver.addRows(len(limits), np.full(len(limits), -np.inf), limits, *_compress_lines(rows[:, self._used]))

    def set_gains(self, gains: Floats) -> None:
        self._gains = gains
        self._solver.changeColsCost(len(self._used), np.arange(len(self._used), dtype=np.int32), -gains[self._used])

    def find_optimum(self) -> Floats:
        _run_solver(self._solver, _DUAL, _PRIMAL)
        while (entering := self._find_entering()).size:
            self._add_columns(entering)
            _run_solver(self._solver, _PRIMAL, _DUAL)
        values = np.zeros(len(self._gains))
        values[self._used] = np.nan_to_num(self._solver.getSolution().col_value)
        return values

    def _find_entering(self) -> Indices:
        reduced = self._gains + np.einsum("i,ij->j", self._solver.getSolution().row_dual, self._rows)
        reduced[self._used] = 0
        return find_peaks(reduced, self._min_gain)

    def _add_columns(self, variables: Indices) -> None:
        count, columns = len(variables), _compress_lines(self._rows[:, variables].T)
        self._solver.addCols(count, -self._gains[variables], np.zeros(count), np.ones(count), *columns)
        self._used = np.concatenate([self._used, variables])


def _set_options(solver: highspy.Highs, options: Options) -> highspy.Highs:
    for option, value in options.items():
        solver.setOptionValue(option, value)
    return solver


def _run_solver(solver: highspy.Highs, first: Options, second: Options) -> None:
    """Neighbouring cases are nearly parallel, which now and then stalls one algorithm, but hardly ever all of them."""
    for algorithm, afresh in ((first, False), (second, False), (second, True), (_INTERIOR, True)):
        if afresh:
            solver.clearSolver()
        _set_options(solver, {"simplex_iteration_limit": 2000 + 10 * solver.getNumCol(), **algorithm})
        solver.run()
        if solver.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            return


def _compress_lines(
    lines: Floats, indices: Indices | None = None
) -> tuple[int, NDArray[np.int32], NDArray[np.int32], Floats]:
    """Rows or columns as HiGHS takes them: the number of entries, each line's start, and their indices and values."""
    kept = np.abs(lines) > _NEGLIGIBLE
    lengths = kept.sum(axis=1)
    positions = np.broadcast_to(np.arange(lines.shape[1]) if indices is None else indices, lines.shape)[kept]
    return len(positions), (np.cumsum(lengths) - lengths).astype(np.int32), positions.astype(np.int32), lines[kept]
