"""A model's coefficients with their errors and intervals, as a table."""

import numpy as np
import polars as pl

from downslope.models.linear import LinearModel
from downslope.support.arrays import Array
from downslope.support.errors import InputError

LEVEL = 0.95
COLUMNS = {"term": pl.String} | dict.fromkeys(
    ["estimate", "std_error", "statistic", "p_value", "lower", "upper"], pl.Float64
)


def coefficient_table(model: LinearModel, robust: bool) -> pl.DataFrame:
    """The intercept, then each term. With more than two classes, once for each class."""
    shown = np.r_[0, model.shown]
    estimate = model.raw_coef[shown].T.ravel()
    error, p_value, reach = np.full((3, len(estimate)), np.nan)
    if (uncertainty := model.resolved_uncertainty()) is not None:
        from scipy.special import stdtr, stdtrit

        root = uncertainty.root
        if robust and uncertainty.method != "sandwich":
            if uncertainty.robust_root is None:
                raise InputError(
                    "Robust errors need another pass over the rows: fit again with "
                    "inference=True, or with --robust."
                )
            root = uncertainty.robust_root
        error = _standard_errors(model, root)[shown].T.ravel()
        degrees = uncertainty.degrees_of_freedom or np.inf
        with np.errstate(all="ignore"):
            p_value = 2 * stdtr(degrees, -np.abs(estimate / error))
        reach = stdtrit(degrees, (1 + LEVEL) / 2) * error
    with np.errstate(all="ignore"):
        statistic = estimate / error
    columns = {
        "term": [model.terms.names[term] for term in shown] * (len(estimate) // len(shown)),
        "estimate": estimate,
        "std_error": error,
        "statistic": statistic,
        "p_value": p_value,
        "lower": estimate - reach,
        "upper": estimate + reach,
    }
    if model.raw_coef.ndim == 2:
        assert model.classes is not None
        columns["class"] = [str(label) for label in model.classes.tolist() for _ in shown]
    return pl.DataFrame(columns, nan_to_null=True)


def _standard_errors(model: LinearModel, root: Array) -> Array:
    raw = model.terms.to_raw(root.reshape(len(root), -1)).reshape(root.shape)
    errors: Array = np.hypot.reduce(raw, axis=-1, initial=0.0)  # Squares could overflow.
    special = model.special
    errors[special.collinear + special.constant + special.held_finite] = np.nan
    errors[0] = errors[0] if model.settings.fit_intercept else np.nan
    return errors


def ratio_table(model: LinearModel, coefficients: pl.DataFrame) -> pl.DataFrame | None:
    """What one more unit of each term multiplies the odds, the rate or the target by."""
    settings = model.settings
    if model.n_scores > 1 or not (settings.loss in ("log", "poisson") or settings.log_target):
        return None
    # In NumPy, because a Polars query would hang in a forked worker.
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp(get_intervals(coefficients)[1:]).T
    terms = pl.Series(coefficients["term"].to_list()[1:], dtype=pl.String)
    columns = {"term": terms, "ratio": ratio, "lower": lower, "upper": upper}
    return pl.DataFrame(columns, nan_to_null=True)


def get_intervals(coefficients: pl.DataFrame) -> Array:
    """Return each coefficient's estimate, lower end and upper end, with NaN for a null."""
    names = "estimate", "lower", "upper"
    return np.column_stack([coefficients[name].to_numpy() for name in names])


def inflation_table(model: LinearModel) -> pl.DataFrame | None:
    """How many times larger each term's variance is for its overlap with the others."""
    uncertainty = model.resolved_uncertainty()
    if uncertainty is None or uncertainty.inflation is None:
        return None
    inflation = uncertainty.inflation.copy()
    inflation[model.special.collinear + model.special.constant] = np.nan
    names = [model.terms.names[term] for term in model.shown]
    columns = {"term": pl.Series(names, dtype=pl.String), "vif": inflation[model.shown]}
    return pl.DataFrame(columns, nan_to_null=True)
