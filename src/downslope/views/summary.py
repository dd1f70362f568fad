"""A fitted model in words and a table."""

import polars as pl

from downslope.models.linear import LinearModel
from downslope.models.model import Model
from downslope.models.network import NetworkModel
from downslope.views import wording
from downslope.views.coefficients import (
    COLUMNS,
    LEVEL,
    coefficient_table,
    inflation_table,
    ratio_table,
)
from downslope.views.text import aligned, notebook_html, number, wrapped

_MOST_ROWS = 60


class Summary:
    """What `summary()` returns. It prints well in a terminal and in a notebook.

    Attributes:
        coefficients: A Polars frame of `term`, `estimate`, `std_error`, `statistic`, `p_value`,
            `lower` and `upper`, in the user's units, whose first row is the intercept. With more
            than two classes it has a `class` column too. A figure that would not be valid is null.
            A network's has no rows.
        importance: For a network, a frame of `column` and `importance`: how much the held-out
            loss grows when that column is shuffled, as a share of the loss of always guessing
            the same. Otherwise `None`.
        ratios: A frame of `term`, `ratio`, `lower` and `upper`: odds ratios for two classes,
            rate ratios for Poisson loss, factors on the target with `log_target`. Otherwise `None`.
        inflation: A frame of `term` and `vif`, the variance inflation factor, or `None`.
        r_squared: For least squares, on the training rows.
        deviance: For log and Poisson loss, on the training rows.
        findings: What looks wrong with the data or the fit, and what to do about it.
        notes: What a reader of these needs to know.
    """

    def __init__(self, model: Model, robust: bool = False) -> None:
        self._model, self.findings = model, list(model.findings)
        self.ratios = self.inflation = self.r_squared = self.deviance = None
        self.coefficients = pl.DataFrame(schema=COLUMNS)
        self.importance: pl.DataFrame | None = None
        if isinstance(model, LinearModel):
            self.coefficients = coefficient_table(model, robust)
            self.ratios = ratio_table(model, self.coefficients)
            self.inflation = inflation_table(model)
            self.r_squared, self.deviance = model.r_squared, model.deviance and model.deviance[0]
            self.findings += wording.collinearity(model)
        elif isinstance(model, NetworkModel) and model.importance is not None:
            columns = {
                "column": list(model.importance),
                "importance": list(model.importance.values()),
            }
            self.importance = pl.DataFrame(columns)
        self.notes = wording.notes(model, robust)

    def __repr__(self) -> str:
        model = self._model
        table, unlisted = self.cells()
        parts = [
            wrapped(wording.heading(model)),
            wording.equation(model) if isinstance(model, LinearModel) else [],
            aligned(table, 1 + ("class" in self.coefficients)) + unlisted,
            [line for note in self.notes for line in wrapped(note)],
            ["Worth a look"] * bool(self.findings)
            + [line for finding in self.findings for line in wrapped(finding, bullet="- ")],
            []
            if model.assessment is None
            else wording.metric_lines(model.settings.loss, model.assessment),
            wrapped(model.result.message),
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _repr_html_(self) -> str:
        table, unlisted = self.cells()
        after = [*unlisted, *self.notes, *self.findings, self._model.result.message]
        return notebook_html(wording.heading(self._model), table, after)

    def cells(self, most: int = _MOST_ROWS) -> tuple[list[list[str]], list[str]]:
        """The header and up to `most` rows, and a line about the others."""
        if self.importance is not None:
            rows = [[name, f"{share:.3f}"] for name, share in self.importance.head(most).rows()]
            more = len(self.importance) - len(rows)
            return [["column", "importance"], *rows], [f"... and {more:,} more"] * bool(more)
        frame, unlisted = self.coefficients, []
        if frame.is_empty():
            return [], []
        assert isinstance(self._model, LinearModel)
        # No Polars query is used, because it would hang in a forked worker.
        columns, extra_titles = {column.name: column.to_list() for column in frame}, {}
        for extra, name, title in (
            (self.ratios, "ratio", wording.ratio_name(self._model)),
            (self.inflation, "vif", "VIF"),
        ):
            if extra is not None and "class" not in frame:
                columns[name], extra_titles[name] = [None, *extra[name].to_list()], title
        row_indices = list(range(len(frame)))
        if len(frame) > most:
            row_indices = [index for index in row_indices if columns["estimate"][index]][:most]
            zeros = columns["estimate"].count(0.0)
            rest = f"{len(frame) - len(row_indices):,} more"
            unlisted = [f"... and {rest}" + (f", of which {zeros:,} are zero" if zeros else "")]
        names = ["class", "term"] if "class" in frame else ["term"]
        titles = {"estimate": "estimate"}
        if any(columns["std_error"][index] is not None for index in row_indices):
            statistic = "z" if self._model.settings.loss in ("log", "poisson") else "t"
            titles |= {"std_error": "std error", "statistic": statistic, "p_value": "p"}
            titles |= {"lower": f"{LEVEL:.0%} from", "upper": "to"}
        titles |= extra_titles
        rows = [
            [columns[name][index] for name in names]
            + [_cell(name, columns[name][index]) for name in titles]
            for index in row_indices
        ]
        return [names + list(titles.values()), *rows], unlisted


def _cell(column: str, value: float | None) -> str:
    if column == "p_value" and value is not None:
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return number(value, 3 if column in ("statistic", "vif") else 4)
