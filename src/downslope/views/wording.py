"""The sentences that describe a fitted model."""

import numpy as np

from downslope.models.linear import LinearModel
from downslope.models.model import Assessment, Model
from downslope.models.network import NetworkModel
from downslope.models.settings import Settings
from downslope.support.errors import listed
from downslope.tables.encoding import Encoding
from downslope.tables.frames import Kind
from downslope.views.text import WIDTH, aligned, counted, number, printable

_MOST_EQUATION_TERMS = 24
_HIGH_INFLATION = 10
_YEARS = (1500, 2200)  # They take no comma.

_METRIC_NAMES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "AUC"}
_GUESSES = {
    "squared": "the mean",
    "poisson": "the mean",
    "absolute": "the median",
    "huber": "the median",
    "quantile": "that quantile",
    **dict.fromkeys(["log", "hinge", "squared_hinge"], "the commonest class"),
}


def heading(model: Model) -> str:
    settings = model.settings
    name = f"log({model.target_name or 'y'})" if settings.log_target else model.target_name
    of_target = f" of {name}" if name else ""
    parts = [f"{settings.loss.replace('_', ' ')} loss"]
    if settings.loss == "quantile":
        parts[0] += f" at {settings.quantile:g}"
    elif model.delta is not None:
        parts[0] += f" with delta {number(model.delta)}"
    if model.alpha:
        kind = {0: "ridge", 1: "lasso"}.get(settings.l1_ratio, f"{settings.l1_ratio:.0%} L1")  # type: ignore[call-overload]
        parts.append(f"{kind} penalty with alpha {model.alpha:.3g}")
    parts += [f"degree {model.degree}"] * (model.degree > 1)
    if isinstance(model, LinearModel) and model.r_squared is not None:
        parts.append(f"R² {model.r_squared:.4f}")
    if isinstance(model, LinearModel) and model.deviance is not None:
        own, guessed = map(number, model.deviance)
        parts.append(f"deviance {own} (from {guessed} with no terms)")
    family = "Linear" if isinstance(model, LinearModel) else "Neural network"
    rows = counted(model.n_rows, "row")
    return f"{family} {settings.task}{of_target} on {rows}: {', '.join(parts)}"


def equation(model: LinearModel) -> list[str]:
    parts = list(map(printable, equation_parts(model, "*", "-")))
    lines = parts[:1]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) >= WIDTH:
            lines.append("   ")
        lines[-1] += f" {part}"
    return lines


def equation_parts(
    model: LinearModel, times: str = "\N{MULTIPLICATION SIGN}", minus: str = "\N{MINUS SIGN}"
) -> list[str]:
    """Up to the intercept, and then each term: but only where it is short enough to read."""
    shown = model.shown
    if model.raw_coef.ndim == 2 or np.count_nonzero(model.raw_coef[shown]) > _MOST_EQUATION_TERMS:
        return []
    intercept = model.raw_coef[0]
    parts = [f"{score_name(model)} = {minus * bool(intercept < 0)}{number(abs(intercept), 6)}"]
    for term in shown[model.raw_coef[shown] != 0]:
        value, name = model.raw_coef[term], model.terms.names[term]
        parts.append(f"{minus if value < 0 else '+'} {number(abs(value), 6)} {times} {name}")
    return parts


def value_of(kind: Kind, value: float) -> str:
    """An encoded number as its column held it."""
    if kind == "date" and np.isfinite(value):
        return str(np.datetime64(int(np.floor(value)), "D"))
    if kind == "flag":
        return str(bool(value))
    return f"{value:.4g}" if _YEARS[0] <= value <= _YEARS[1] else number(value)


def ratio_name(model: Model) -> str:
    return {"log": "odds ratio", "poisson": "rate ratio"}.get(model.settings.loss, "factor")


def collinearity(model: LinearModel) -> list[str]:
    """Of number columns only: powers and levels overlap by their nature."""
    uncertainty = model.resolved_uncertainty()
    if uncertainty is None or uncertainty.inflation is None or model.degree > 1:
        return []
    inflation = uncertainty.inflation[: 1 + model.terms.n_numbers].copy()
    inflation[[0, *(term for term in model.special.collinear if term < len(inflation))]] = 0.0
    terms = np.argsort(-inflation)[: np.count_nonzero(inflation > _HIGH_INFLATION)]
    if not terms.size or not model.settings.fit_intercept:
        return []
    return [
        f"Nearly collinear with other columns: {listed(model.terms.names[t] for t in terms)} "
        f"(variance inflation up to {number(inflation.max(), 3)}). Predictions are unharmed, but "
        "their separate effects are uncertain: drop or combine some, or use --alpha cv."
    ]


def notes(model: Model, robust: bool) -> list[str]:
    return estimate_notes(model, robust) + data_notes(model)


def data_notes(model: Model) -> list[str]:
    """What was done with the columns and the target."""
    found = [] if model.terms.encoding is None else _column_notes(model.terms.encoding)
    if model.settings.log_target:
        factor = f", times {np.exp(model.log_bias):.4g} to undo the logarithm's bias"
        found.append(f"Predictions are in the target's own units{factor * bool(model.log_bias)}.")
    return found


def estimate_notes(model: Model, robust: bool) -> list[str]:
    """How to read the coefficients, or a network's importance."""
    if isinstance(model, LinearModel):
        return _term_notes(model) + _error_notes(model, robust)
    if isinstance(model, NetworkModel) and model.importance is None:
        return ["With inference=True, a fit on up to 500 columns measures their importance."]
    return [
        "Importance is the loss added by shuffling a column, where 1 is the loss of always "
        "guessing the same."
    ]


def _term_notes(model: LinearModel) -> list[str]:
    special, found = model.special, []

    def names(terms: list[int]) -> str:
        return listed(model.terms.names[term] for term in terms)

    if special.references:
        found.append(f"Levels are measured from {names(special.references)}.")
    if special.collinear:
        found.append(
            f"Collinear: {names(special.collinear)} repeat each other, so the data cannot tell "
            "their effects apart. They share it in the way that keeps them smallest."
        )
    if special.constant:
        found.append(f"Constant, and so given no effect: {names(special.constant)}.")
    if held := [term for term in special.held_finite if term not in special.collinear]:
        found.append(f"No p-values for {names(held)}: they mark rows that have only one outcome.")
    if model.n_scores > 1 and model.settings.loss == "log" and not model.alpha:
        found.append("Each class's coefficients are measured from the average of all the classes.")
    return found


def _error_notes(model: LinearModel, robust: bool) -> list[str]:
    """What kind the standard errors are, or why there are none."""
    uncertainty, settings = model.resolved_uncertainty(), model.settings
    if uncertainty is None:
        return [_why_no_errors(model)]
    found = []
    if robust or uncertainty.method == "sandwich":
        found.append("Standard errors are robust (sandwich) ones.")
    elif uncertainty.method == "gaps":
        found.append("Standard errors allow for the doubt in the filled gaps.")
    if settings.descends and model.result.gap * model.n_rows > 1:
        found.append("Descent may have stopped a standard error or more from the exact estimates.")
    return found


def _why_no_errors(model: LinearModel) -> str:
    settings = model.settings
    if model.alpha:
        return "A penalty shrinks the estimates, so errors and p-values would mislead."
    if settings.own_loss is not None:
        return (
            "Your own loss gets standard errors only in a smooth regression, with inference=True."
        )
    if not settings.loss_gives_errors:
        return "Hinge losses give no standard errors; loss='log' does."
    if not model.result.converged:
        return "Standard errors need a fit that has converged."
    if not settings.wants_inference(model.terms.encoding is not None):
        return "Set inference=True for standard errors."
    return (
        "No standard errors: the terms are too many, or the rows too few, too extreme or fitted "
        "exactly."
    )


def _column_notes(encoding: Encoding) -> list[str]:
    found = [f"Left out: {name!r} {why}." for name, why in encoding.left_out.items()]
    if gaps := [f"{c.n_gaps:,} in {c.name!r}" for c in encoding.numbers if c.n_gaps]:
        source = "the column's mean" if encoding.filler is None else "the rest of their rows"
        more = f" and more in {len(gaps) - 8} other columns" if len(gaps) > 8 else ""
        found.append(f"Gaps were filled from {source}: {', '.join(gaps[:8])}{more}.")
    if encoding.derivation is not None:
        formulas = encoding.derivation.formulas.items()
        found.append(f"Derived: {'; '.join(f'{name} = {text}' for name, text in formulas)}.")
    if dates := [column.name for column in encoding.numbers if column.kind == "date"]:
        found.append(f"Dates count in days since 1970: {listed(dates)}.")
    if encoding.date_parts:
        found.append(f"Added from the dates: {listed(part.name for part in encoding.date_parts)}.")
    return found


def metric_lines(
    loss: str, assessment: Assessment, title: str = "Error on unseen rows"
) -> list[str]:
    return [f"{title} ({assessment.method})", *aligned(metric_cells(loss, assessment))]


def metric_cells(loss: str, assessment: Assessment) -> list[list[str]]:
    metrics = assessment.metrics
    rows = [["", "this model", guessing(loss)]]
    for name, value in metrics.items():
        if not name.startswith("baseline_"):
            rows.append([metric_name(name), number(value), number(metrics.get(f"baseline_{name}"))])
    return rows


def metric_name(key: str) -> str:
    return _METRIC_NAMES.get(key, key.replace("_", " "))


def guessing(loss: str) -> str:
    return f"always guessing {_GUESSES.get(loss, 'the same')}"


def score_name(model: Model) -> str:
    """What a linear model's terms add up to. Of more than two classes, the last's."""
    name = model.target_name or "y"
    if model.classes is not None:
        kind = "log odds" if model.settings.loss == "log" and model.n_scores == 1 else "score"
        return f"{kind} of {name} being {model.classes[-1]}"
    is_logged = model.settings.loss == "poisson" or model.settings.log_target
    return f"log({name})" if is_logged else name


def step_name(model: Model) -> str:
    is_exact = isinstance(model, LinearModel) and model.history.learning_rate is None
    return "iteration" if is_exact else "epoch"


def loss_name(model: Model) -> str:
    return objective_name(model.settings, model.target_name, bool(model.alpha))


def objective_name(settings: Settings, target_name: str | None, is_penalised: bool) -> str:
    """With its units."""
    name = target_name or "y"
    name = f"log({name})" if settings.log_target else name
    units = {"squared": f"{name}²", "huber": f"{name}²", "log": "nats"}
    units |= dict.fromkeys(["absolute", "quantile", "poisson"], f"units of {name}")
    unit = f", in {units[settings.loss]}" if settings.loss in units else ""
    return f"{settings.loss.replace('_', ' ')} loss{' and penalty' * is_penalised}{unit}"
