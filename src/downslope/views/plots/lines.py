"""The data along one column, with the line or curve of a model: as fitted, or at past epochs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from downslope.models.intervals import prediction_intervals
from downslope.models.landscape import past_models
from downslope.models.linear import LinearModel
from downslope.models.model import Model
from downslope.models.settings import is_number, require
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError
from downslope.support.lazy import lazy
from downslope.views.plots import style
from downslope.views.plots.columns import Columns
from downslope.views.plots.errors import binned_means, bins_for
from downslope.views.plots.influence import axis_columns
from downslope.views.plots.learning import telling_entries
from downslope.views.plots.sample import Sample, response_name, responses

_GRID_POINTS = {"number": 121, "date": 601}  # Dates bring seasons, which bend more often.
_EPOCH_LINES = 7
DEFAULT_LEVEL = 0.9


@dataclass(frozen=True)
class Section:
    """A cut through the model along one column, with the other columns at typical values."""

    sample: Sample
    """The rows that have a value in `column`."""
    column: str
    position: int
    """Of the class whose probability is shown."""
    grid: Array
    rows: Columns
    """One for each value of `grid`."""

    @classmethod
    def of(cls, sample: Sample, column: str | int | None, position: int) -> Section:
        (name,) = axis_columns(sample, None if column is None else [column], 1)
        values = sample.columns.values(name)
        sample = sample.take(np.flatnonzero(~np.isnan(values)))
        count = _GRID_POINTS[sample.columns.kinds[name]]
        grid = np.linspace(np.nanmin(values), np.nanmax(values), count)
        rows = sample.columns.typical().repeated(count).with_values({name: grid})
        return cls(sample, name, position, grid, rows)

    @lazy
    def points(self) -> Sample:
        return self.sample.thinned()

    @property
    def x(self) -> Array:
        return self.rows.on_axis(self.column, self.grid)

    @property
    def is_adjusted(self) -> bool:
        """Whether points are moved to where they would lie if their other columns were typical."""
        return len(self.rows.kinds) > 1 and self.points.model.classes is None

    def curve(self, model: Model) -> Array:
        return responses(model, model.scores(self.rows.X))[:, self.position]

    def band(self, level: float) -> Array | None:
        """Where `level` of new rows should fall, if the model can say."""
        model = self.points.model
        try:
            return prediction_intervals(model, model.terms.storage(self.rows.X), level)
        except InputError as error:
            if level != DEFAULT_LEVEL:
                raise InputError(f"level={level!r} would have no effect. {error}") from None
            return None

    def past_curves(self, entries: Index) -> Array:
        model = _recorded(self.points.model)
        inputs = model.terms.storage(self.rows.X)
        with np.errstate(all="ignore"):
            curves = [responses(m, m.scores_of(inputs)) for m in past_models(model, entries)]
        return np.array(curves)[..., self.position]

    def heights(self) -> Array:
        """Where each point is drawn."""
        points, model = self.points, self.points.model
        if model.classes is not None:
            others = 0.0 if model.settings.loss == "log" else -1.0
            return np.where(points.target == self.position, 1.0, others)
        if not self.is_adjusted:
            return points.target
        on_curve, predicted = self._on_curve(points), model.predictions(points.scores)
        if model.settings.log_target or model.settings.loss == "poisson":
            return np.asarray(points.target * on_curve / predicted.clip(np.finfo(float).tiny))
        return np.asarray(points.target + on_curve - predicted)

    def local_shares(self, n_bins: int) -> tuple[Array, Array]:
        """How often the class occurs along the column, moved as a regression's points are."""
        sample = self.sample
        chances = responses(sample.model, sample.scores)[:, self.position]
        moved = (sample.target == self.position) + self._on_curve(sample) - chances
        x, shares = binned_means(sample.columns.values(self.column), moved, sample.shares, n_bins)
        return self.rows.on_axis(self.column, x), shares.clip(0, 1)

    def _on_curve(self, sample: Sample) -> Array:
        values = sample.columns.values(self.column)
        return np.asarray(np.interp(values, self.grid, self.curve(self.points.model)))


def _recorded(model: Model) -> LinearModel:
    if not isinstance(model, LinearModel) or model.history.coef is None:
        raise InputError(
            "Only a linear model of up to 64 coefficients that was fitted by descent records "
            "them at each epoch. Fit one with solver='descent'."
        )
    return model


def draw_fitted_line(ax: Axes, section: Section, level: float) -> None:
    require(is_number(level) and 0 < level < 1, "level", level, "between 0 and 1, such as 0.9")
    model = section.points.model
    _draw_data(ax, section)
    ax.plot(section.x, section.curve(model), color=style.VERMILION, linewidth=2, label="fit")
    if model.settings.loss == "log" and (n_bins := bins_for(section.points.n_rows)):
        x, shares = section.local_shares(n_bins)
        label = section.sample.qualify_label("local share")
        ax.plot(x, shares, "D", color=style.COLOURS[-1], markersize=4, label=label)
    if (band := section.band(level)) is not None:
        label = f"{100 * level:g}% of new rows"
        shading: style.Look = {"color": style.VERMILION, "alpha": 0.14, "lw": 0, "zorder": 0.9}
        ax.fill_between(section.x, band[:, 0], band[:, 1], label=label, **shading)
    _finish(ax, section)


def draw_rival_lines(ax: Axes, section: Section, models: Mapping[str, Model | None]) -> None:
    _draw_data(ax, section, color=style.GREY)
    for position, (label, model) in enumerate(models.items()):
        if model is not None:
            ax.plot(section.x, section.curve(model), label=label, **style.line_style(position))
    _finish(ax, section)


def draw_epoch_lines(ax: Axes, section: Section) -> None:
    """Later epochs are darker. They are chosen so that the line moves as far to each."""
    epochs = _recorded(section.points.model).history.from_start()[0]
    entries = telling_entries(len(epochs))
    curves = section.past_curves(entries)
    travelled = np.r_[0, np.abs(np.diff(curves, axis=0)).mean(axis=1).cumsum()]
    stages = np.searchsorted(travelled, np.linspace(0, travelled[-1], _EPOCH_LINES)[:-1])
    chosen = np.union1d(stages, [len(entries) - 1])
    entries, curves = entries[chosen], curves[chosen]
    _draw_data(ax, section, color=style.GREY)
    for shade, entry, curve in zip(
        np.linspace(0.25, 1, len(entries)), entries, curves, strict=True
    ):
        colour = style.VERMILION if entry == entries[-1] else style.BLUES(shade)
        ax.plot(section.x, curve, color=colour, linewidth=1.8, label=f"epoch {epochs[entry]:,}")
    _keep_in_view(ax, section, curves)
    _finish(ax, section)


def draw_moving_line(ax: Axes, section: Section, curves: Array) -> Line2D:
    """The last of `curves`, on axes that have room for them all."""
    _draw_data(ax, section)
    (line,) = ax.plot(section.x, curves[-1], color=style.VERMILION, linewidth=2.2, label="fit")
    _keep_in_view(ax, section, curves)
    _finish(ax, section)
    return line


def _keep_in_view(ax: Axes, section: Section, curves: Array) -> None:
    """A wild early epoch may leave the picture, or else it would flatten the data."""
    heights = np.r_[section.heights(), curves[-1]]
    low, high, span = heights.min(), heights.max(), np.ptp(heights) or 1.0
    seen = np.r_[low, high, np.nan_to_num(curves).ravel().clip(low - span, high + span)]
    ax.set_ylim(seen.min() - 0.05 * span, seen.max() + 0.05 * span)


def _draw_data(ax: Axes, section: Section, color: str = style.BLUE) -> None:
    points = section.points
    x = points.columns.on_axis(section.column, points.columns.values(section.column))
    style.draw_points(ax, x, section.heights(), points.description, color=color)


def _finish(ax: Axes, section: Section) -> None:
    name = response_name(section.points.model, section.position)
    others = ", other columns typical" * (len(section.rows.kinds) > 1)
    style.finish(ax, section.column, name + others)
