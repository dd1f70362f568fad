"""What `inference` learns of any fitted model while its training rows are still at hand."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from downslope.formulas.losses import Loss
from downslope.matrices.array_rows import loss_arguments, weighted
from downslope.models.data import Data
from downslope.models.findings.leaks import leaks
from downslope.models.findings.residuals import overfitting
from downslope.models.findings.sample import Sample
from downslope.models.findings.sentinels import sentinels
from downslope.models.intervals import centre_and_unit, gap_variance
from downslope.models.metrics import constant_scores
from downslope.models.model import Model
from downslope.models.network import NetworkModel
from downslope.models.noise import Noise
from downslope.models.training import Training
from downslope.support.arrays import Array
from downslope.tables.gaps import whole_rows

FEWEST_ERRORS = 20
MOST_HELD_OUT_ROWS = 10_000
_HIGHEST_GAP_FACTOR = 25


def scores_on(model: Model, data: Training) -> Array:
    return model.scores_of(model.terms.with_spare_levels(data.storage))


def errors_of(model: Model, data: Training, scores: Array) -> Array:
    centre, unit = centre_and_unit(model, scores)
    return np.asarray((data.target - centre) / unit)


def log_bias(model: Model, data: Data) -> float:
    """Duan's smearing, as a logarithm. Quantiles pass through a logarithm unchanged."""
    if model.settings.loss in ("absolute", "quantile"):
        return 0.0

    def logged_sums(part: Training) -> Array:
        errors, weights = part.target - scores_on(model, part), part.weights
        total = np.log(weighted(np.exp(errors - errors.max()), weights).sum()) + errors.max()
        return np.array([total, np.log(part.n_rows if weights is None else weights.sum())])

    smeared, weight = data.total(logged_sums, lambda one, other: np.logaddexp(one, other))
    return float(smeared - weight)


def column_findings(sample: Sample) -> list[str]:
    return [*leaks(sample), *sentinels(sample)]


def noise_of(model: Model, errors: Array, data: Training, basis: str) -> Noise:
    """From the rows without gaps, since what a gap adds is worked out for each new row."""
    is_whole = whole_rows(data.storage)
    if is_whole.sum() < FEWEST_ERRORS:
        return Noise.of(errors, basis)
    noise = Noise.of(errors[is_whole], basis)
    if not model.alpha or model.settings.loss == "poisson" or (~is_whole).sum() < FEWEST_ERRORS:
        return noise
    # A penalty shrinks the slopes, which then understate what a gap hides.
    expected = gap_variance(model, model.terms.with_spare_levels(data.storage))[~is_whole].mean()
    excess = np.mean(errors[~is_whole] ** 2) - noise.deviation**2
    factor = np.clip(excess / expected, 1, _HIGHEST_GAP_FACTOR) if expected else 1
    return replace(noise, gap_factor=float(factor))


def mean_loss(loss: Loss, data: Training, scores: Array) -> float:
    losses = loss.value(*loss_arguments(loss, scores, data.target))
    return float(np.average(losses, axis=0, weights=data.weights).sum())


def guessing_loss(model: Model, loss: Loss, data: Training) -> float:
    guess = constant_scores(model.settings, model.n_scores, data.target, data.weights)
    return mean_loss(loss, data, np.broadcast_to(guess, (data.n_rows, *guess.shape)))


def learn_from_held_out(
    model: Model, loss: Loss, seen: Training, unseen: Training, scores: Array, remedy: str
) -> None:
    """Record the noise and any overfitting, from the `scores` of rows that a fit did not see."""
    if model.classes is None:
        model.noise = noise_of(model, errors_of(model, unseen, scores), unseen, "held out")
    losses = mean_loss(loss, seen, scores_on(model, seen)), mean_loss(loss, unseen, scores)
    model.findings += overfitting(*losses, guessing_loss(model, loss, seen), remedy)


def examine_network(
    model: NetworkModel, loss: Loss, data: Data, judged: Sequence[tuple[Model, Training]]
) -> None:
    """`judged` pairs the model, or networks like it, with rows that each did not train on."""
    sample = Sample.of(model, data)
    model.findings = column_findings(sample)
    if judged:
        parts = [(one, rows.at_most(MOST_HELD_OUT_ROWS // len(judged))) for one, rows in judged]
        unseen = Training.joined([rows for _, rows in parts])
        scores = np.concatenate([scores_on(*part) for part in parts])
        remedy = "more rows, some --dropout, smaller layers or --model linear"
        learn_from_held_out(model, loss, sample.data, unseen, scores, remedy)
