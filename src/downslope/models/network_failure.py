"""Detecting a network whose loss is flat because it failed to learn, not because it converged."""

from collections.abc import Sequence

import numpy as np

from downslope.formulas.network import Network
from downslope.matrices.held import HeldMatrix
from downslope.solvers.descent.engine import Run
from downslope.solvers.descent.network import NetworkTrainee

_SAMPLE_ROW_COUNT = 512
_MAX_CONSTANT_SCORE_RANGE = 0.05  # In log odds, or in deviations of the target.
_MAX_DEAD_OUTPUT_RANGE = 1e-4
_MAX_COLLAPSED_WEIGHT = 0.05
_SIGNIFICANT_Z_SCORE = 6.0


def describe_failure(runs: Sequence[Run[NetworkTrainee]]) -> str | None:
    """Return the cause and its remedy if every member predicts a constant without good reason."""
    course = runs[0].trainee.course
    sample = course.training.at_hand(_SAMPLE_ROW_COUNT).sample(_SAMPLE_ROW_COUNT)
    if not all(_predicts_constant(run, sample) for run in runs):
        return None
    if not np.ptp(sample.target) or not sample.spread.variance.any():
        return None
    networks = [run.trainee.packed.network(run.latest.parameters) for run in runs]
    largest_weight = max(np.abs(layer).max() for network in networks for layer in network.weights)
    if any(course.penalty) and largest_weight < _MAX_COLLAPSED_WEIGHT:
        return None  # A strong penalty has its optimum at zero.
    if all(_has_dead_layer(network, sample) for network in networks):
        return (
            "every unit of a hidden layer is inactive or saturated, so the prediction is constant. "
            "Try a smaller learning_rate, more units, another activation or another random_state."
        )
    # On noise, early stopping correctly selects a constant.
    if course.held_out is not None and not _has_linear_signal(sample):
        return None
    return (
        "the prediction is almost the same for every row. Try learning_rate='auto', more units, "
        "a larger max_epochs or a smaller alpha."
    )


def _predicts_constant(run: Run[NetworkTrainee], sample: HeldMatrix) -> bool:
    scores = run.trainee.scores(run.trainee.chosen(run).parameters, sample)
    return bool(np.ptp(scores, axis=0).max() < _MAX_CONSTANT_SCORE_RANGE)


def _has_dead_layer(network: Network, sample: HeldMatrix) -> bool:
    dense = sample.rows.basis.apply(sample.storage.dense_rows())
    sparse = sample.storage.sparse_rows()
    *hidden, _ = network.layers(dense, None if sparse is None else sparse.tocsr())
    return any(np.ptp(outputs, axis=0).max() < _MAX_DEAD_OUTPUT_RANGE for outputs in hidden)


def _has_linear_signal(sample: HeldMatrix) -> bool:
    """Whether any input's correlation with the target is far beyond chance."""
    centered = sample.target - sample.target.mean()
    # The sandwich variance keeps a rare level with one extreme target from counting as signal.
    sums, squares = sample.rows.column_sums(centered**2)
    mean = sample.rows.column_sums(None)[0] / sample.n_rows
    variances = squares - 2 * mean * sums + mean**2 * sums[0]
    is_significant = (
        sample.rows.transposed_times(centered) ** 2 > _SIGNIFICANT_Z_SCORE**2 * variances
    )
    return bool((is_significant & (sample.spread.variance > 0)).any())
