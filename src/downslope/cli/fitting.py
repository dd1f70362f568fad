"""`downslope fit`: from the file to the printed answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from typer import Exit

from downslope.cli.inputs import SVMLIGHT_TARGET, DataFile, read_data
from downslope.cli.terminal import note, print_json, print_result
from downslope.formulas.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from downslope.models.data import Data
from downslope.models.fitting import fit_linear
from downslope.models.model import Model
from downslope.models.settings import Settings, check_choice
from downslope.models.sources import prepare
from downslope.models.training import Training
from downslope.parts.base import Place
from downslope.solvers.descent.engine import INTERRUPTED
from downslope.support import progress
from downslope.support.errors import InputError, listed
from downslope.tables.derived import columns_in
from downslope.tables.files.options import ReadOptions
from downslope.tables.frames import label_of, loosely
from downslope.views.record import history_table, model_record
from downslope.views.summary import Summary
from downslope.views.text import counted, wrapped


@dataclass(frozen=True)
class Choice:
    """The part that each of the file's columns plays, as the user spelt their names."""

    target: str | None
    weight: str | None
    columns: list[str]
    drop: list[str]
    categorical: list[str]


@dataclass(frozen=True)
class Outputs:
    model: Path | None
    history: Path | None
    report: Path | None
    as_json: bool
    robust: bool


class _KeepingTheBest:
    """An `Observer` for which Ctrl-C ends the training, and not the command."""

    keeps_best_if_interrupted = True

    def before_epoch(self) -> None:
        pass

    def after_epoch(self, current: object) -> bool:
        return False


def fit_file(
    path: str,
    reading: ReadOptions,
    choice: Choice,
    flags: dict[str, Any],
    outputs: Outputs,
    place: Place | None,
) -> None:
    data, target = read_with_target(path, reading, choice, place)
    task, reason = task_for(target, flags["task"], flags["loss"])
    settings = settings_for(data, target, flags | {"task": task})
    training = training_for(data, target.name, choice, settings)

    read = what_was_read(path, data, training, reason)
    for line in (line for sentence in read for line in wrapped(sentence)):
        (note if outputs.as_json else print_result)(line)
    with progress.stage("Fitting"):
        model = _fitted(settings, training)
    model.source = {"missing": list(reading.missing), "first_index": data.first_index}
    model.record_mean_weight(training.compute_mean_weight())
    _deliver(model, outputs)
    if outputs.report is not None:
        from downslope.views.report.fit import write_report

        weight = choice.weight and data.column(choice.weight)
        X, y = data.examples(target.name)
        remarks = [*read, *data.notes]
        write_report(model, X, y, outputs.report, weight, remarks=remarks, robust=outputs.robust)
        note(f"Wrote the report to {outputs.report}.")
    if INTERRUPTED in model.result.message:
        raise KeyboardInterrupt
    if not model.result.converged:
        raise Exit(1)


def read_with_target(
    path: str, reading: ReadOptions, choice: Choice, place: Place | None = None
) -> tuple[DataFile, pl.Series]:
    data = read_data(path, replace(reading, text=tuple(choice.categorical)), place=place)
    if choice.target is None and data.sparse is None:
        raise InputError(f"Name the column to predict with --target: {listed(data.columns, 20)}.")
    return data, data.values_of(data.column(choice.target or SVMLIGHT_TARGET))


def _fitted(settings: Settings, training: Data) -> Model:
    if settings.family == "linear":
        return fit_linear(settings, training, _KeepingTheBest(), assessed=True)
    from downslope.models.network_fitting import fit_network  # It loads Numba.

    return fit_network(settings, training, _KeepingTheBest(), assessed=True)


def _deliver(model: Model, outputs: Outputs) -> None:
    if outputs.model is not None:
        from downslope.models import model_file

        model_file.save(model, outputs.model)
    if outputs.history is not None:
        from downslope.tables.files.writing import write_table

        write_table(history_table(model.history), outputs.history)
    if outputs.as_json:
        print_json(model_record(model, outputs.robust))
    else:
        print_result(f"\n{Summary(model, outputs.robust)}")
    if outputs.model is not None:
        note(f"Saved the model to {outputs.model}.")


def task_for(target: pl.Series, asked: str | None, loss: str | None) -> tuple[str, str]:
    """The task, and why."""
    if asked is not None:
        check_choice("--task", asked, ("regression", "classification"))
        return asked, "as --task asks"
    if loss is not None:
        check_choice("--loss", loss, [*REGRESSION_LOSSES, *CLASSIFICATION_LOSSES])
        return "regression" if loss in REGRESSION_LOSSES else "classification", f"for {loss} loss"
    overrule = " (--task overrules this)"
    if target.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
        held = "true or false" if target.dtype == pl.Boolean else "text"
        return "classification", f"since {target.name!r} is {held}"
    present = (target.fill_nan(None) if target.dtype.is_float() else target).drop_nulls()
    if present.head(100).n_unique() <= 2 and present.n_unique() == 2:
        return "classification", f"since {target.name!r} has exactly two values{overrule}"
    return "regression", f"since {target.name!r} is a number{overrule}"


def settings_for(data: DataFile, target: pl.Series, flags: dict[str, Any]) -> Settings:
    flags["loss"] = (
        flags["loss"] or {"regression": "squared", "classification": "log"}[flags["task"]]
    )
    if flags["penalty_factor"] and data.sparse is None:
        derived, factors = flags["derive"] or (), flags["penalty_factor"].items()
        flags["penalty_factor"] = {k if k in derived else data.column(k): v for k, v in factors}
    if flags["class_weight"] and flags["task"] == "regression":
        raise InputError("--class-weight is for classification, and this is a regression.")
    if isinstance(weights := flags["class_weight"], Mapping):
        labels = {loosely(label_of(label)): label for label in target.drop_nulls().unique().sort()}
        if unknown := [name for name in weights if loosely(name) not in labels]:
            classes = listed(labels.values())
            raise InputError(f"--class-weight names {listed(unknown)}; the classes are {classes}.")
        flags["class_weight"] = {labels[loosely(name)]: value for name, value in weights.items()}
    return Settings(**flags)


def training_for(data: DataFile, target: str, choice: Choice, settings: Settings) -> Data:
    if data.sparse is not None:
        if choice.weight or choice.columns or choice.drop or choice.categorical:
            raise InputError("An svmlight file has no named columns to choose or weight by.")
        training = Training.prepare(settings, data.sparse, data.values_of(target).to_numpy())
        return replace(training, target_name=target)
    weight = choice.weight and data.column(choice.weight)
    formulas = settings.derive or {}
    read = [source for pair in formulas.items() for source in columns_in(*pair)]
    chosen, dropped, categorical, sources = (
        [data.column(name) for name in names if name not in formulas]
        for names in (choice.columns, choice.drop, choice.categorical, read)
    )
    if formulas.keys() & choice.categorical:
        raise InputError("For a derived category, have its formula give text: CAST(x AS TEXT).")
    if taken := [name for name in formulas if name in data.columns]:
        raise InputError(f"Cannot derive {listed(taken)}: there is such a column already.")
    unused = {*dropped, target, weight}
    inputs = [name for name in (chosen if choice.columns else data.columns) if name not in unused]
    frame = data.only(list(dict.fromkeys([*inputs, *sources, target, weight or target])))
    wanted, only_read = {*chosen, *categorical}, set(sources) - set(inputs)
    only_read |= formulas.keys() & choice.drop
    return prepare(settings, frame, target, weight, wanted, only_read)


def what_was_read(path: str, data: DataFile, training: Data, reason: str) -> list[str]:
    source = "standard input" if path == "-" else Path(path).name
    if (encoding := training.encoding) is None:
        used = counted(training.n_inputs, "sparse column")
    else:
        used = counted(len(encoding.numbers), "number column")
        if encoding.categories:
            categories = counted(len(encoding.categories), "category", "categories")
            used += f" and {categories} ({counted(encoding.level_starts[-1], 'level')})"
    text = f"Read {counted(data.n_rows, 'row')} from {source}, with {used} to predict from."
    if dropped := data.n_rows - training.n_rows:
        text += f" Left out {counted(dropped, 'row')} with no target or no weight."
    if training.classes is None:
        return [text, f"Regression, {reason}."]
    classes = f"{len(training.classes)} classes: {listed(training.classes.tolist())}"
    return [text, f"Classification, {reason}, with {classes}."]
