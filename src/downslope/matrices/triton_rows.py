"""The products of a dense array on a CUDA device, in kernels that read it in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope.formulas.losses import Loss
from downslope.formulas.primitives import Values
from downslope.matrices.array_rows import bent, loss_arguments, weighted
from downslope.matrices.device_numbers import Resident
from downslope.matrices.device_rows import DeviceRows
from downslope.support.arrays import Array, DeviceArray, Index
from downslope.support.lazy import lazy
from downslope.triton_kernels import passes, tiling
from downslope.triton_kernels.tracing import trace_formula

RowFunction: TypeAlias = Callable[..., Sequence[Values]]
"""Maps a formula, the scores and the row inputs to a loss, its slope and an output to store."""


class _PassResult(NamedTuple):
    loss: float
    products: Array
    """Z.T @ slopes."""
    row_outputs: DeviceArray


class TritonRows(DeviceRows):
    """`Rows` for a float32 or float64 tensor with no sparse columns and a basis without units.

    With more scores or columns than a tile holds, the array form does the product.
    """

    def take(self, rows: Index) -> DeviceRows:
        return (TritonRows if len(rows) else DeviceRows)(self.storage.take(rows), self.basis)

    def _compute_scores(self, coef: Array) -> DeviceArray:
        if not self._is_supported(coef):
            return super()._compute_scores(coef)
        return self._run_pass(_store_scores, None, coef, has_slopes=False).row_outputs

    def transposed_times(self, by: Array) -> Array:
        coef = np.zeros((1 + self.storage.n_columns, *by.shape[1:]))
        if not self._is_supported(coef):
            return super().transposed_times(by)
        row_inputs = self._put(by)
        if by.ndim == 1:
            return self._run_pass(_copy_slopes, None, coef, row_inputs, has_outputs=False).products
        products = self._sum_cross_products(row_inputs, None, has_gram=False)
        return self._fetch(self._xp.concat([row_inputs.sum(0, keepdim=True), products]))

    def gram(self, weights: Array | None, target: Array | None = None, shift: float = 0.0) -> Array:
        xp, weights, column_count = self._xp, self._put(weights), self.storage.n_columns
        border_columns = [self.device.full((self.storage.n_rows,), 1.0)]
        if target is not None:
            border_columns.append(self.kept(target) - float(shift))
        border = xp.stack(border_columns)
        sums = self._sum_cross_products(border.T, weights, has_gram=True)
        corner = xp.stack([(border * weighted(row, weights)).sum(1) for row in border_columns])
        # The kernel's order is the columns, then the border, and only the upper triangle is set.
        padded_corner = xp.concat([corner.new_zeros(len(corner), column_count), corner], axis=1)
        upper = xp.triu(xp.concat([sums, padded_corner]))
        order = np.r_[column_count, :column_count, column_count + 1 : len(upper)]
        return self._fetch((upper + xp.triu(upper, k=1).T)[order][:, order])

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        coef = np.zeros(term_count := 1 + self.storage.n_columns)
        if not self._is_supported(coef):
            return super().column_sums(weights)
        sums = self._run_pass(
            _count_rows, None, coef, None, self._put(weights), has_outputs=False, has_squares=True
        ).products
        return sums[:term_count], np.append(sums[0], sums[term_count:])

    def loss_sums(
        self, loss: Loss, coef: Array, target: Array, weights: Array | None
    ) -> tuple[float, Array, DeviceArray]:
        if not self._is_supported(coef):
            return super().loss_sums(loss, coef, target, weights)
        return self._run_pass(evaluate_loss, loss, coef, self.kept(target), self.kept(weights))

    def hessian_times(self, curvature: Array, weights: Array | None, direction: Array) -> Array:
        if not self._is_supported(direction):
            return super().hessian_times(curvature, weights, direction)
        curvature, weights = self._put(curvature), self.kept(weights)
        return self._run_pass(
            _apply_curvature, None, direction, curvature, weights, has_outputs=False
        ).products

    def _is_supported(self, coef: Array) -> bool:
        if coef.ndim == 1:
            return self.storage.n_columns <= tiling.MAX_FUSED_COLUMNS
        return 0 < int(coef.shape[1]) <= tiling.MAX_SCORES

    @lazy
    def _matrix(self) -> tuple[object, ...]:
        assert isinstance(self._dense, Resident)
        values, shift = self._dense.values, self._put(self.basis.shift)
        return values, *values.stride(), self.storage.n_columns, shift, self._index

    def _run_pass(
        self,
        function: RowFunction,
        formula: Loss | None,
        coef: Array,
        row_inputs: DeviceArray | None = None,
        weights: DeviceArray | None = None,
        *,
        has_outputs: bool = True,
        has_slopes: bool = True,
        has_squares: bool = False,
    ) -> _PassResult:
        """Apply `function` to every row's scores under `coef`, and sum what it returns."""
        row_count, column_count = self.storage.n_rows, self.storage.n_columns
        row_inputs, weights = (None if v is None else v.contiguous() for v in (row_inputs, weights))
        input_ndim = coef.ndim if row_inputs is None else row_inputs.ndim
        traced = trace_formula(function, formula, [coef.ndim, input_ndim])
        row_arguments = row_inputs, weights, traced.function, self._put(traced.parameters)
        device_coef, score_shape = self._put(coef), (row_count, *coef.shape[1:])
        outputs = device_coef.new_empty(score_shape) if has_outputs else None

        if coef.ndim == 1:
            grid, options = tiling.plan_row_sums(self._matrix[0], row_count)
            partial_sums = device_coef.new_empty(*grid, 2 + (1 + has_squares) * column_count)
            with self.device.activate_context():
                passes.sum_rows[grid](
                    self._matrix, row_count, device_coef, *row_arguments, outputs, partial_sums,
                    has_squares, **options,
                )  # fmt: skip
            sums = self._fetch(partial_sums.sum(0))
            return _PassResult(float(sums[0]), sums[1:], outputs)

        grid, options = tiling.plan_scores(row_count, score_count := coef.shape[1])
        slopes = device_coef.new_empty(score_shape) if has_slopes else None
        partial_sums = device_coef.new_empty(*grid, 2, score_count)
        with self.device.activate_context():
            passes.map_scores[grid](
                self._matrix, row_count, device_coef, score_count, *row_arguments, outputs, slopes,
                partial_sums, input_ndim == 2, **options,
            )  # fmt: skip
        if slopes is None:
            return _PassResult(0.0, np.zeros(coef.shape), outputs)
        products = self._sum_cross_products(slopes, None, has_gram=False)
        sums = self._fetch(self._xp.concat([partial_sums.sum(0), products]))
        return _PassResult(float(sums[0].sum()), sums[1:], outputs)

    def _sum_cross_products(
        self, border: DeviceArray, weights: DeviceArray | None, has_gram: bool
    ) -> DeviceArray:
        """Return X.T @ diag(weights) @ border, after the columns' Gram matrix if `has_gram`.

        The Gram matrix is unset below its diagonal.
        """
        (row_count, border_width), column_count = border.shape, self.storage.n_columns
        plan = tiling.plan_cross_products(row_count, column_count, border_width, has_gram)
        split_count = plan.grid[1]
        border_sums = border.new_empty(split_count, column_count, border_width)
        gram_sums = border.new_empty(split_count, column_count, column_count) if has_gram else None
        border_matrix = border, *border.stride(), border_width, border.new_zeros(border_width), None
        with self.device.activate_context():
            passes.sum_cross_products[plan.grid](
                self._matrix, row_count, None if weights is None else weights.contiguous(),
                plan.split_rows, border_matrix, border_sums, plan.gram_tile_count, gram_sums,
                **plan.options,
            )  # fmt: skip
        blocks = [sums.sum(0) for sums in (gram_sums, border_sums) if sums is not None]
        return self._xp.concat(blocks, axis=1)


def evaluate_loss(loss: Loss, scores: Values, target: Values) -> Sequence[Values]:
    """Return each score's loss, slope and curvature."""
    arguments = loss_arguments(loss, scores, target)
    return loss.value(*arguments), loss.slope(*arguments), loss.curvature(*arguments)


def _store_scores(_: None, scores: Values, row_inputs: Values) -> Sequence[Values]:
    return 0.0, 0.0, scores


def _copy_slopes(_: None, scores: Values, slopes: Values) -> Sequence[Values]:
    return 0.0, slopes, 0.0


def _count_rows(_: None, scores: Values, row_inputs: Values) -> Sequence[Values]:
    return 0.0, 1.0, 0.0


def _apply_curvature(_: None, score_changes: Values, curvature: Values) -> Sequence[Values]:
    return 0.0, bent(curvature, score_changes), 0.0
