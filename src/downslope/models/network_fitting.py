"""From settings and training data to a fitted network."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from downslope.formulas.losses import Huber, Pinball
from downslope.formulas.network import Network
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.held import HeldMatrix
from downslope.matrices.matrix import Matrix, Split
from downslope.models.assessment import affordable, assess_scorers
from downslope.models.data import Data
from downslope.models.dealing import Hand, deal
from downslope.models.examination import examine_network, log_bias, scores_on
from downslope.models.fitting import solving
from downslope.models.folds import USUAL_FOLDS, make_splits
from downslope.models.history import History
from downslope.models.importance import permutation_importance
from downslope.models.network import NetworkModel
from downslope.models.network_design import SAMPLED_ROWS, NetworkDesign
from downslope.models.network_failure import describe_failure
from downslope.models.settings import Settings
from downslope.models.trainer import Trainer, trainer_for
from downslope.models.training import Training
from downslope.solvers.descent.engine import INTERRUPTED, Observer, Run
from downslope.solvers.descent.network import Course, NetworkTrainee, best_sharpness
from downslope.solvers.descent.plan import Plan
from downslope.solvers.result import Result
from downslope.support.arrays import Array, Index
from downslope.support.errors import FitWarning

_CROSS_VALIDATE_UP_TO = 500
_FEWEST_ROWS_TO_ASSESS = 10
_FEWEST_ERRORS_THAT_CHOSE = 30
_SLACK = 1e-7  # Keeps rounding from moving a row to a neighbouring member.


def fit_network(
    settings: Settings,
    data: Data,
    observer: Observer | None = None,
    validation: Training | None = None,
    *,
    assessed: bool = False,
) -> NetworkModel:
    """Stop early on `validation` if given. If `assessed`, also measure the error on unseen rows."""
    with solving(data), trainer_for(settings) as trainer:
        data = data.mixed()
        design = NetworkDesign.build(settings, data)
        model, splits, stopped_by = _trained(design, trainer, observer, validation)
        if stopped_by is not None:
            return model
        refits = functools.cache(lambda: _refits(settings, data))
        if settings.wants_inference(data.encoding is not None):
            unseen = [data.take(split.held_out).at_hand(SAMPLED_ROWS) for split in splits]
            judged = _judged(model, data, validation, unseen, refits)
            examine_network(model, design.loss, data, judged)
            judged_on = validation or data.at_hand(SAMPLED_ROWS)
            model.importance = permutation_importance(model, design, judged_on, unseen)
        if assessed and data.n_rows >= _FEWEST_ROWS_TO_ASSESS:
            scorers = [functools.partial(_unlogged_scores, refit) for refit, _ in refits()]
            folds = [split for _, split in refits()]
            model.assessment = assess_scorers(settings, data, folds, scorers)
    if not model.result.converged:
        warnings.warn(model.result.message, FitWarning, stacklevel=3)
    return model


def _trained(
    design: NetworkDesign,
    trainer: Trainer,
    observer: Observer | None = None,
    validation: Training | None = None,
) -> tuple[NetworkModel, list[Split], str | None]:
    """The model, the rows that each member held out, and what stopped it early."""
    settings, generator = design.settings, design.settings.generator()
    splits = _member_splits(design, generator) if validation is None else []
    pairs: list[tuple[Matrix, HeldMatrix | None]] = [
        (training, held_out.at_hand(SAMPLED_ROWS))
        for training, held_out in design.matrix.splits(splits)
    ]
    if not pairs:
        held_out = None if validation is None else design.matrix_of(validation).gathered()
        pairs = [(design.matrix, held_out)] * design.recipe.n_members
    plan = design.recipe.plan(settings, min(training.n_rows for training, _ in pairs))
    runs = [
        Run(
            NetworkTrainee(
                course_for(design, plan, *pair), functools.partial(design.fresh_network, own), own
            )
        )
        for pair, own in zip(pairs, generator.spawn(len(pairs)), strict=True)
    ]
    stopped_by = trainer.train(
        design, runs, observer, lambda: network_model(design, runs, "It is still running")
    )
    model = network_model(design, runs, stopped_by)
    if stopped_by is None and (cause := describe_failure(runs)) is not None:
        model.result = Result.build_failure(cause, model.result.solver)
    if settings.log_target:
        model.log_bias = log_bias(model, design.data)
    return model, splits, stopped_by


def _refits(settings: Settings, data: Data) -> list[tuple[NetworkModel, Split]]:
    """Early stopping has seen its held-out rows, so this trains again without others."""
    splits = affordable(make_splits(settings, data), data, data.n_rows <= _CROSS_VALIDATE_UP_TO)
    rows = (data.take(split.training_rows(data.n_rows)).mixed() for split in splits)
    models = (_trained(NetworkDesign.build(settings, own), Trainer())[0] for own in rows)
    return list(zip(models, splits, strict=True))


def _judged(
    model: NetworkModel,
    data: Data,
    validation: Training | None,
    held_out: Sequence[Training],
    refits: Callable[[], list[tuple[NetworkModel, Split]]],
) -> list[tuple[NetworkModel, Training]]:
    """Networks, each with rows that it did not train on."""
    if validation is not None:
        return [(model, validation)]
    # Errors on training rows, or on a few that chose the epoch, would give narrow intervals.
    is_short = sum(rows.n_rows for rows in held_out) < _FEWEST_ERRORS_THAT_CHOSE
    if is_short and model.classes is None and data.n_rows >= USUAL_FOLDS:
        return [(one, data.take(split.held_out).at_hand(SAMPLED_ROWS)) for one, split in refits()]
    alone = (replace(model, members=[member]) for member in model.members)
    return list(zip(alone, held_out, strict=False))


def _member_splits(design: NetworkDesign, generator: np.random.Generator) -> list[Split]:
    """Each member holds out other rows, so that together they learn from all of them."""
    recipe = design.recipe

    def hands(n_dealt: int) -> list[Hand]:
        share = min(recipe.held_out_share, 1 - 1 / n_dealt)
        return [functools.partial(_is_held_out, share, at) for at in range(recipe.n_members)]

    return deal(design.data, generator, hands) if recipe.held_out_share else []


def _is_held_out(share: float, member: int, places: Index) -> Array:
    return np.asarray(((places - member) * share + _SLACK) % 1 < share + _SLACK / 2)


def course_for(
    design: NetworkDesign, plan: Plan, training: Matrix, held_out: HeldMatrix | None
) -> Course:
    recipe, ratio = design.recipe, design.settings.l1_ratio
    return Course(
        training=training,
        held_out=held_out,
        loss=design.scaled_loss,
        penalty=ElasticNet(recipe.alpha * ratio, recipe.alpha * (1 - ratio)),
        dropout=recipe.dropout,
        plan=plan,
        layer_rates=recipe.layer_rates(plan, design.input_length, design.settings.fit_intercept),
        averaging=recipe.averaging if plan.wishes.rate is None else 0.0,
        shares_threads=recipe.n_members == 1,
        scores_with_unseen_levels=design.scores_with_unseen_levels,
    )


def network_model(
    design: NetworkDesign, runs: Sequence[Run[NetworkTrainee]], stopped_by: str | None
) -> NetworkModel:
    data, trainee = design.data, runs[0].trainee
    members = [design.with_unseen_levels(_finished(design, run, stopped_by)) for run in runs]
    history = _history(runs, design.target_scale.loss_unit)
    sizes = "-".join(str(len(bias)) for bias in members[0].biases[:-1])
    layout = f"{len(members)} networks of {sizes}" if len(members) > 1 else f"a network of {sizes}"
    solver = f"{layout}, {trainee.plan.describe(trainee.course.training.n_rows)}"
    return NetworkModel(
        settings=design.settings,
        terms=design.terms,
        classes=data.classes,
        target_name=data.target_name,
        n_rows=data.n_rows,
        alpha=design.recipe.alpha,
        delta=design.loss.delta if isinstance(design.loss, Huber) else None,
        result=_verdict(runs, solver, stopped_by),
        history=history,
        features=design.features,
        members=members,
        target_scale=design.target_scale,
    )


def _finished(design: NetworkDesign, run: Run[NetworkTrainee], stopped_by: str | None) -> Network:
    """The chosen epoch's network. The tuned recipe's probabilities are calibrated."""
    trainee, course = run.trainee, run.trainee.course
    flat = (run.best if stopped_by == INTERRUPTED else trainee.chosen(run)).parameters
    network = trainee.packed.network(flat)
    if design.recipe.calibrates and course.held_out is not None and stopped_by is None:
        scores = trainee.scores(flat, course.held_out)
        sharpness = best_sharpness(course.loss, scores, course.held_out)
        network.weights[-1] *= sharpness
        network.biases[-1] *= sharpness
    return network


def _history(runs: Sequence[Run[NetworkTrainee]], loss_unit: float) -> History:
    """The members' mean. One that has stopped counts with its last figure."""
    epochs = min(run.epochs for run in runs) and max(run.epochs for run in runs)

    def mean(records: Sequence[list[Any]]) -> Array:
        filled = [[*record, *record[-1:] * (epochs - len(record))][:epochs] for record in records]
        return np.asarray(np.mean(np.array(filled, dtype=np.float64), axis=0))

    has_held_out = runs[0].trainee.course.held_out is not None
    return History(
        loss_unit * mean([run.losses for run in runs]),
        loss_unit * mean([run.validation_losses for run in runs]) if has_held_out else None,
        mean([run.rates for run in runs]),
    )


def _verdict(runs: Sequence[Run[NetworkTrainee]], solver: str, stopped_by: str | None) -> Result:
    gaps = []
    for run in runs:
        merits = [
            run.start.merit,
            *(run.losses if run.start.validation_loss is None else run.validation_losses),
        ]
        best = np.minimum.accumulate(np.array(merits, dtype=np.float64))
        earlier = best[run.epochs - max(run.epochs // 10, min(run.epochs, 1))]
        scale = max(best[-1], 0.05 * best[0]) or 1.0
        if isinstance(run.trainee.course.loss, Huber | Pinball):
            # Extreme targets add a constant to the loss. The other scaled targets add under 1.
            scale = min(scale, max(best[0] - best[-1], 1.0))
        gaps.append((earlier - best[-1]) / scale)
    run = max(runs, key=lambda run: run.epochs)
    wishes, has_held_out = run.trainee.plan.wishes, run.start.validation_loss is not None
    notes = [] if stopped_by is None else [f"{stopped_by}."]
    if has_held_out:
        epochs = " and ".join(str(run.best_epoch) for run in runs[:4]) + ", ..." * (len(runs) > 4)
        notes.append(f"The best epoch on held-out rows ({epochs}) was kept.")
    else:
        notes.append("No rows were held out, so nothing checked for overfitting.")
    if run.trainee.attempts > 1:
        notes.append(f"It was stuck, and started again {run.trainee.attempts - 1} time(s).")
    is_cut_short = stopped_by is not None or wishes.epochs is not None or wishes.rate is not None
    return Result.of_network(
        float(np.mean(gaps)), solver, run.epochs, is_cut_short, wishes.tolerance, notes
    )


def _unlogged_scores(model: NetworkModel, rows: Training) -> Array:
    return model.unlogged(scores_on(model, rows))
