"""Several fits side by side: as a table, in words and as a picture."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from downslope.models.comparison import FEWEST_ROWS_TO_SPLIT, Trial, Trials
from downslope.models.model import Model
from downslope.models.sampling import Gathered
from downslope.models.settings import is_number, is_whole
from downslope.support.lazy import lazy
from downslope.views.plots.sample import Sample, name_of
from downslope.views.text import aligned, counted, notebook_html, number, wrapped
from downslope.views.wording import metric_name, step_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IN_TARGET_UNITS = ("rmse", "mae", "pinball_loss", "deviance")
_SAME_ERROR = 1e-3


class Comparison:
    """What `compare` returns. It prints well in a terminal and in a notebook.

    Attributes:
        table: A Polars frame with a row for each fit: the values that vary, `held_out_error`,
            `training_error`, the other held-out metrics, `epochs`, `seconds`, `verdict` and
            `message`. Over learning rates it also has `steady`.
        models: The model of each row, fitted on the training rows, or `None` if it has none.
        metric: What the two errors are, such as "rmse". Lower is better.
        best: The row with the lowest error, or `None`.
        steady_rate: The largest learning rate at which the loss always fell steadily, or `None`.
    """

    def __init__(self, trials: Trials, rows: Gathered) -> None:
        self.trials, self._sizes = trials.each, (trials.n_training, trials.n_held_out)
        self._out_of = rows.out_of
        self.varied = list(self.trials[0].variation.values)
        self.models: list[Any] = [trial.model for trial in self.trials]
        self.fitted: list[Model] = [model for model in self.models if model is not None]
        self.target_name = name_of(rows.y)
        self.sample = Sample.of(self.fitted[0], *rows[:3]) if self.fitted else None
        if self.sample is not None and rows.out_of:
            self.sample = replace(self.sample, n_given=rows.out_of)

    @lazy
    def labels(self) -> list[str]:
        """A different name for each run."""
        runs = [trial.variation.values for trial in self.trials]
        # Words such as "adam" explain themselves.
        words = [name for name in self.varied if all(isinstance(run[name], str) for run in runs)]
        labels = [_assignments(trial, words) for trial in self.trials]
        return [
            f"{label} (run {1 + at})" if labels.count(label) > 1 else label
            for at, label in enumerate(labels)
        ]

    @lazy
    def _shared_metrics(self) -> list[str]:
        measured = [errors for trial in self.trials if (errors := _judged(trial))]
        return [key for key in next(iter(measured), ()) if all(key in one for one in measured)]

    @lazy
    def metric(self) -> str:
        """What the runs' loss aims at. If their losses differ, one that all of them have."""
        settings = [trial.variation.settings for trial in self.trials]
        if settings[0].task == "classification":
            return "log_loss" if all(one.loss == "log" for one in settings) else "error_rate"
        shares_loss = len({(one.loss, one.quantile) for one in settings}) == 1
        return self._shared_metrics[0] if shares_loss and self.fitted else "mae"

    @property
    def error_name(self) -> str:
        """With its units."""
        if self.metric in _IN_TARGET_UNITS:
            return f"{metric_name(self.metric)} of {self.target_name or 'y'}"
        return metric_name(self.metric) + ", in nats" * (self.metric == "log_loss")

    def _error(self, errors: Mapping[str, float]) -> float | None:
        if not errors:
            return None
        return 1 - errors["accuracy"] if self.metric == "error_rate" else errors[self.metric]

    @lazy
    def _other_metrics(self) -> list[str]:
        return [key for key in self._shared_metrics if key != self.metric and self._sizes[1]]

    @lazy
    def table(self) -> pl.DataFrame:
        trials = self.trials
        figures = {
            "held_out_error": [self._error(trial.held_out_errors) for trial in trials],
            "training_error": [self._error(trial.training_errors) for trial in trials],
            **{key: [t.held_out_errors.get(key) for t in trials] for key in self._other_metrics},
        }
        columns = [
            *(_column(name, [t.variation.values[name] for t in trials]) for name in self.varied),
            *(pl.Series(name, values, pl.Float64) for name, values in figures.items()),
            pl.Series("epochs", [int(trial.epochs.max(initial=0)) for trial in trials]),
            pl.Series("seconds", [trial.seconds for trial in trials]),
            pl.Series("verdict", [trial.verdict for trial in trials]),
            pl.Series("message", [trial.message for trial in trials]),
        ]
        if "learning_rate" in self.varied:
            columns.insert(-2, pl.Series("steady", [trial.falls_steadily for trial in trials]))
        return pl.DataFrame(columns)

    @lazy
    def _errors(self) -> dict[int, float]:
        """By row index, for the runs that have one."""
        errors = enumerate(self._error(_judged(trial)) for trial in self.trials)
        return {row: error for row, error in errors if error is not None and not math.isnan(error)}

    @property
    def best(self) -> int | None:
        return min(self._errors, key=self._errors.__getitem__, default=None)

    @lazy
    def steady_rate(self) -> float | None:
        by_rate: dict[float, bool] = {}
        for trial in self.trials:
            if is_number(rate := trial.variation.values.get("learning_rate")):
                by_rate[rate] = by_rate.get(rate, True) and trial.falls_steadily  # type: ignore[index, arg-type]
        return max((float(rate) for rate, is_steady in by_rate.items() if is_steady), default=None)

    @property
    def has_one_axis(self) -> bool:
        """Whether the models predict from one number column and nothing else."""
        sample = self.sample
        return sample is not None and list(sample.columns.kinds.values()) in (["number"], ["date"])

    @property
    def heading(self) -> str:
        n_training, n_held_out = self._sizes
        fits = f"{counted(len(self.trials), 'fit')} on the same {counted(n_training, 'row')}"
        if not n_held_out:
            return f"{fits}. With fewer than {FEWEST_ROWS_TO_SPLIT}, none are held out."
        source = f" They come from all over the {self._out_of:,}." if self._out_of else ""
        return f"{fits}, judged by {metric_name(self.metric)} on {n_held_out:,} other rows.{source}"

    @property
    def conclusions(self) -> list[str]:
        found = ["No run ended with a model."]
        if (best := self.best) is not None:
            lowest, rows = self._errors[best], "held-out" if self._sizes[1] else "training"
            winner = _assignments(self.trials[best])
            error = f"{rows} {metric_name(self.metric)}"
            close = sum(other <= lowest * (1 + _SAME_ERROR) for other in self._errors.values()) - 1
            found = [f"The lowest {error}, {number(lowest)}, comes from {winner}."]
            if close:
                verb = "is" if close == 1 else "are"
                found[0] += f" {counted(close, 'other')} {verb} within {_SAME_ERROR:.1%} of it."
        if self.steady_rate is not None:
            found.append(
                f"The largest rate at which the loss falls steadily is {self.steady_rate:g}."
            )
        elif "learning_rate" in self.varied:
            found.append("At none of these rates does the loss fall steadily. Try smaller ones.")
        return found

    @property
    def failures(self) -> list[str]:
        """Why each run that has no model has none."""
        runs = zip(self.labels, self.trials, strict=True)
        return [
            trial.message if trial.message.startswith(label) else f"{label}: {trial.message}"
            for label, trial in runs
            if trial.model is None
        ]

    def cells(self) -> list[list[str]]:
        """The header and the rows. The first `len(varied) + 1` columns are text."""
        error = metric_name(self.metric)
        titles = {"held_out_error": f"held-out {error}"} if self._sizes[1] else {}
        titles["training_error"] = f"training {error}"
        titles |= {key: metric_name(key) for key in self._other_metrics[:1]}
        steps = "iterations" if set(map(step_name, self.fitted)) == {"iteration"} else "epochs"
        rows = [[*self.varied, "verdict", *titles.values(), steps, "seconds"]]
        for trial, row in zip(self.trials, self.table.iter_rows(named=True), strict=True):
            texts = [*map(_text_of, trial.variation.values.values()), trial.verdict]
            figures = [number(row[key]) for key in titles]
            rows.append([*texts, *figures, f"{row['epochs']:,}", f"{row['seconds']:.3f}"])
        return rows

    def plot(self, ax: Any = None, kind: str | None = None) -> Figure:
        """Draw "curves", "coefficients", "lines" or "errors": by default, what suits the runs."""
        from downslope.views.plots.canvas import drawn
        from downslope.views.plots.comparisons import draw_comparison, suited_kind

        return drawn(ax, draw_comparison, self, suited_kind(self) if kind is None else kind)

    def report(self, path: Any) -> None:
        """Write the table and the pictures as one HTML page."""
        from downslope.views.report.comparison import write_comparison

        write_comparison(self, path)

    def __repr__(self) -> str:
        parts = [
            wrapped(self.heading),
            aligned(self.cells(), len(self.varied) + 1),
            [line for failure in self.failures for line in wrapped(failure)],
            [line for conclusion in self.conclusions for line in wrapped(conclusion)],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _repr_html_(self) -> str:
        return notebook_html(self.heading, self.cells(), [*self.failures, *self.conclusions])


def _assignments(trial: Trial, unnamed: Collection[str] = ()) -> str:
    values = trial.variation.values.items()
    return ", ".join(f"{name}=" * (name not in unnamed) + _text_of(value) for name, value in values)


def _judged(trial: Trial) -> dict[str, float]:
    return trial.held_out_errors or trial.training_errors


def _text_of(value: Any) -> str:
    """A parameter's value, briefly."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_text_of(one)}" for name, one in value.items())
    return f"{value:g}" if is_number(value) and not is_whole(value) else str(value)


def _column(name: str, values: list[Any]) -> pl.Series:
    """Numbers stay numbers, if all of them are."""
    if all(map(is_whole, values)):
        return pl.Series(name, list(map(int, values)))
    return pl.Series(name, list(map(float if all(map(is_number, values)) else _text_of, values)))
