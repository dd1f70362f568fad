"""The pictures of a descent, and what a slider shows on them at each epoch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope.models.landscape import raw_history
from downslope.models.linear import LinearModel
from downslope.support.arrays import Array, Index
from downslope.views.plots import style
from downslope.views.plots.contours import chosen_pair, draw_loss_contours
from downslope.views.plots.learning import curves_of, draw_learning_curves, telling_entries
from downslope.views.plots.lines import Section, draw_moving_line
from downslope.views.plots.sample import Sample, class_position, score_of
from downslope.views.report.pictures import Picture
from downslope.views.text import number


@dataclass(frozen=True)
class Player:
    pictures: list[Picture]
    frames: dict[str, Any]
    """What `player.js` reads. Places are in each SVG's own coordinates, so it computes nothing."""


def player_for(sample: Sample, column: str | None) -> Player:
    """`column` is the one to draw the line along, if there is one."""
    model = sample.model
    epochs, history = model.history.from_start()
    entries = telling_entries(len(epochs))
    figures = [("epoch", [f"{epoch:,} of {epochs[-1]:,}" for epoch in epochs[entries]])]
    figures.append(("loss", _texts(history.loss[entries])))
    if history.validation_loss is not None:
        figures.append(("held-out loss", _texts(history.validation_loss[entries])))
    pictures, lines, dots, caption = [], {}, {}, "The loss after each epoch."

    if isinstance(model, LinearModel) and history.coef is not None:
        position = class_position(model, None)
        raw = raw_history(model, score := score_of(model, position))
        kept = model.raw_coef.reshape(len(raw), -1)[:, [score]]
        same = epochs[np.isclose(raw, kept, rtol=1e-9, atol=0).all(axis=0)]
        if same.size and same[-1] < epochs[-1]:
            caption += f" The model is that of epoch {same[-1]:,}, the best."
        if column is not None:
            picture, lines["moving-line"] = _line(Section.of(sample, column, position), entries)
            pictures.append(picture)
        has_its_loss = model.settings.own_loss is not True  # A model file leaves a user's out.
        if has_its_loss and len(model.shown) + model.settings.fit_intercept > 1:
            pair = chosen_pair(sample, None, position)
            picture, dots["moving-parameters"] = _contours(sample, pair, position, entries)
            pictures.append(picture)
            figures += [(model.terms.names[term], _texts(raw[term, entries])) for term in pair]

    curve = Picture("Learning curve", caption)
    draw_learning_curves(curve.ax, curves_of(model))
    places = epochs[entries], history.loss[entries]
    dots["moving-loss"] = _dot(curve, "moving-loss", *places, color=style.BLUE, ms=10)
    frames = {"count": len(entries), "figures": figures, "lines": lines, "dots": dots}
    return Player([*pictures, curve], frames)


def _texts(values: Array) -> list[str]:
    return [number(value, 5) for value in values]


def _line(section: Section, entries: Index) -> tuple[Picture, dict[str, Any]]:
    picture = Picture("The line", f"The fit along {section.column}, as it stood at that epoch.")
    curves = section.past_curves(entries)
    draw_moving_line(picture.ax, section, curves).set_gid("moving-line")
    places = picture.places(section.x, curves)
    return picture, {"x": places[0, :, 0].tolist(), "y": places[..., 1].tolist()}


def _contours(
    sample: Sample, pair: tuple[int, int], position: int, entries: Index
) -> tuple[Picture, list[Any]]:
    caption = "Each ring joins parameters of equal loss. Paler is lower."
    assert isinstance(sample.model, LinearModel)
    if sample.model.raw_coef.size > 2:
        caption += " The other parameters, which moved too, are held at their best."
    picture = Picture("The way down", caption)
    path = draw_loss_contours(picture.ax, sample, pair, position).path
    assert path is not None
    return picture, _dot(
        picture, "moving-parameters", *path[entries].T, color=style.VERMILION, ms=14
    )


def _dot(picture: Picture, name: str, x: Array, y: Array, **look: Any) -> list[Any]:
    """Mark the last place, and give how far each of the places is from it."""
    look |= {"mec": "white", "mew": 1.5, "zorder": 5}
    picture.ax.plot(x[-1], y[-1], "o", gid=name, clip_on=False, in_layout=False, **look)
    places = picture.places(x, y)
    return list((places - places[-1]).round(1).tolist())
