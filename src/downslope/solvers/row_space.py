"""With more terms than rows and no L1 term, the best coefficients are a mix of the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, qr

from downslope.formulas.penalties import ElasticNet
from downslope.matrices.array_rows import weighted
from downslope.matrices.conditioning import has_extreme_rows
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian_root import sort_rows_by_norm
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.problem import ROUGHLY_PERFECT, Accuracy, Follow, Problem, Solution
from downslope.solvers.starting import null_model
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy
from downslope.support.threads import parallel_map

TRUSTED_CONDITION = 1e9
NULL_BELOW = 1e-12
_PANEL_TERMS = 1024
_MAX_RECONSTRUCTION_ERROR = 1e-7


class RowSpace:
    """In units where the penalty is a plain norm, and with the unpenalised terms projected out."""

    def __init__(self, problem: Problem, is_penalised: bool, roots: Array | None = None) -> None:
        """Each row is multiplied by its entry in `roots`, if there are any."""
        roots = np.ones(problem.matrix.n_rows) if roots is None else roots
        norm = np.sqrt(problem.penalty.l2) if is_penalised else problem.scales
        self.problem, self.matrix, self.roots = problem, problem.matrix.gathered(), roots
        self._is_penalized = is_penalised
        self.held = problem.slopes[norm[problem.slopes] > 0]
        self.loose = np.setdiff1d(problem.free, self.held, assume_unique=True)
        self.stretch = 1 / np.where(norm > 0, norm, 1.0)
        loose_columns = self.columns(self.loose)
        self._loose_lengths = np.linalg.norm(loose_columns, axis=0)
        self._loose_columns = loose_columns / self._loose_lengths
        self._loose_inverse = np.linalg.pinv(self._loose_columns, rcond=NULL_BELOW)

    def columns(self, terms: Index) -> Array:
        columns = self.matrix.written_out(terms)
        columns *= self.roots[:, None]
        return columns

    def projected(self, columns: Array) -> Array:
        """In place: what the unpenalised terms leave unexplained."""
        explained = np.empty_like(columns)  # In the same order, which makes subtracting quick.
        columns -= np.matmul(self._loose_columns, self._loose_inverse @ columns, out=explained)
        return columns

    def loose_coef(self, values: Array) -> Array:
        """The unpenalised terms' least-squares fit to `values`."""
        return weighted(self._loose_inverse @ values, 1 / self._loose_lengths)

    def held_coef(self, mix: Array) -> Array:
        """The penalised terms' coefficients that are this projected mix of the rows."""
        sums = self.matrix.rows.transposed_times(weighted(mix, self.roots))
        return weighted(sums, self.stretch**2)[self.held]

    @lazy
    def factor(self) -> tuple[Array, Index] | None:
        """The kernel's Cholesky factor and its order of rows, unless rows nearly repeat others."""
        tolerance = self.kernel.trace() / TRUSTED_CONDITION
        factor, order, rank, _ = lapack.dpstrf(self.kernel, tolerance, lower=True)
        is_full = 0 < rank == len(self.roots) - len(self.loose)
        return (np.tril(factor[:, :rank]), order - 1) if is_full else None

    @property
    def is_projected(self) -> bool:
        """Whether `reduced` projects out the unpenalized terms, which mixes the rows."""
        return self.factor is not None or not self._is_penalized

    @lazy
    def is_rank_reliable(self) -> bool:
        """Whether the singular values that count as zero cannot be due to extreme rows."""
        values = self.singular_spectrum[1]
        rank = np.count_nonzero(values > NULL_BELOW * values.max(initial=0.0)) + len(self.loose)
        return bool(rank >= len(self.roots)) or not has_extreme_rows(self.matrix, self.problem.free)

    def discard_factor(self) -> bool:
        """Make `reduced` use QR instead of the kernel. Return whether that is a change."""
        if not self._is_penalized or self.factor is None:
            return False
        vars(self)["factor"] = None
        return True

    def reduced(self) -> tuple[Problem, Callable[[Array], Array]]:
        """The same problem with one term for each row, and the way back to the held terms."""
        problem, matrix = self.problem, self.matrix
        components, held_coef = self._components()
        loose_slopes = self.columns(self.loose[problem.has_intercept :])
        small = HeldMatrix.of(np.hstack([loose_slopes, components]), matrix.target, matrix.weights)
        terms, ones = np.arange(small.n_terms), np.ones(small.n_terms)
        penalty = ElasticNet(0 * ones, ones * (terms > loose_slopes.shape[1]))
        free = terms[not problem.has_intercept :]
        return replace(problem, matrix=small, penalty=penalty, free=free, scales=ones), held_coef

    def _components(self) -> tuple[Array, Callable[[Array], Array]]:
        """Fewer columns with the same kernel, and the held coefficients that theirs stand for."""
        if self.factor is not None:
            lower, order = self.factor

            def from_factor(coef: Array) -> Array:
                mix, rank = np.zeros((len(order), *coef.shape[1:])), len(coef)
                mix[order[:rank]] = lapack.dtrtrs(lower[:rank], coef, lower=True, trans=True)[0]
                return self.held_coef(self.projected(mix))

            return lower[np.argsort(order)], from_factor
        if not self.is_projected:
            return self._factor_by_qr()
        vectors, values, right = self.singular_spectrum
        is_real = values > NULL_BELOW * values.max(initial=0.0)
        back = weighted(right[:, is_real], self.stretch[self.held])
        return vectors[:, is_real] * values[is_real], back.__matmul__

    def _factor_by_qr(self) -> tuple[Array, Callable[[Array], Array]]:
        """Unlike the kernel, this keeps the relative accuracy of every row and every term."""
        stretch = self.stretch[self.held]
        by_term = (self.columns(self.held) * stretch).T
        order = sort_rows_by_norm(by_term)
        orthogonal, upper, pivots = qr(by_term[order], mode="economic", pivoting=True)
        to_coefficients = weighted(orthogonal[np.argsort(order)], stretch)
        return upper[:, np.argsort(pivots)].T, to_coefficients.__matmul__

    def _panel(self, terms: Index) -> Array:
        panel = self.projected(self.columns(terms))
        panel *= self.stretch[terms]
        return panel

    @lazy
    def kernel(self) -> Array:
        """The rows' products with each other."""

        def add_up(panels: list[Index]) -> Array:
            kernel = np.zeros((len(self.roots),) * 2)
            for panel in map(self._panel, panels):
                kernel += panel @ panel.T
            return kernel

        panels = np.array_split(self.held, 2 + len(self.held) // _PANEL_TERMS // 2 * 2)
        first, second = parallel_map(add_up, [panels[::2], panels[1::2]])
        return np.add(first, second, out=first)

    @lazy
    def kernel_spectrum(self) -> tuple[Array, Array]:
        """The rising eigenvalues, and the eigenvectors."""
        values, vectors = np.linalg.eigh(self.kernel)
        return values.clip(0), vectors

    @lazy
    def singular_spectrum(self) -> tuple[Array, Array, Array]:
        """Slower than the kernel's, but the condition number is not squared."""
        right, values, left = np.linalg.svd(self._panel(self.held).T, full_matrices=False)
        return left.T, values, right


def follow(
    space: RowSpace, alphas: Sequence[float], accuracy: Accuracy, inner: Follow
) -> Iterator[Solution]:
    """`inner` solves the reduced problem, for any loss."""
    problem, (reduced, held_coef) = space.problem, space.reduced()
    first_held = 1 + np.count_nonzero(space.loose)
    start = null_model(reduced)
    scale = GapScale(
        problem, ROUGHLY_PERFECT, float(reduced.matrix.mean_losses(problem.loss, [start])[0])
    )
    for index, solution in enumerate(inner(reduced, alphas, accuracy, start)):
        coef, gap = problem.zeros(), solution.gap
        coef[space.held] = held_coef(solution.coef[first_held:])
        if space.is_projected:
            scores = reduced.matrix.gathered().rows.times(solution.coef)
            coef[space.loose] = space.loose_coef(scores - space.matrix.rows.times(coef))
        else:
            coef[space.loose] = solution.coef[not problem.has_intercept : first_held]
        if accuracy.requires_certificate:
            value = float(space.matrix.mean_losses(problem.loss, [coef])[0])
            value += problem.penalty_value(coef, alphas[index])
            error = scale.compute_gap(max(value - solution.objective, 0.0), value)
            if error > _MAX_RECONSTRUCTION_ERROR and space.discard_factor():
                yield from follow(space, alphas[index:], accuracy, inner)
                return
            gap += error
            if space.is_projected and space.factor is None and not space.is_rank_reliable:
                gap = scale.compute_gap(value, value)
        name = f"{solution.solver} in the row space"
        yield replace(solution, coef=coef, gap=gap, drift=None, solver=name)
