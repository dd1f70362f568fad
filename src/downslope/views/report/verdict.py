"""What a report says first, for someone who will read nothing else."""

from dataclasses import dataclass

from markupsafe import Markup

from downslope.models.model import Assessment, Model
from downslope.views import wording
from downslope.views.text import counted, number, printable

_BARELY_BETTER = 0.98
_NOTABLE = 0.1
_SHARES = ("accuracy", "balanced_accuracy", "share_below")
_MEANINGS = {
    "rmse": "typical error",
    "mae": "average miss",
    "r2": "of the variation explained",
    "accuracy": "of rows given the right class",
    "balanced_accuracy": "right, averaged over the classes",
    "auc": "ranking, where 0.5 is chance",
    "share_below": "of rows lie at or below the prediction",
}
_PERFORMANCE = {
    "accuracy": "the model gets {} right {} of the time",
    "rmse": "the model's predictions of {} are typically off by {}",
    "mae": "the model's predictions of {} are off by {} on average",
    "pinball_loss": "the model predicts {} with a pinball loss of {}",
}


@dataclass(frozen=True)
class Verdict:
    status: str
    is_sound: bool
    lead: str
    details: list[str]
    figures: list[tuple[str, str]]
    """A few numbers, each with what it means."""


def verdict_on(
    model: Model, errors: Assessment, rows: str, leaders: dict[str, float], n_findings: int
) -> Verdict:
    """`errors` were measured on `rows`, and `leaders` says how much each column matters."""
    result, details = model.result, []
    if _error_ratio(errors.metrics) > _BARELY_BETTER:
        status = "No better than guessing"
    elif n_findings:
        status = f"Converged, with {counted(n_findings, 'thing')} worth a look"
    else:
        status = "Converged"
    if not result.converged:
        status = "Not converged"
        details.append(f"Treat it as unfinished: {result.message.removeprefix('Not converged: ')}")
    if len(leaders) > 1 and (most := max(leaders.values())):
        *first, last = [_name(name) for name, size in leaders.items() if size > _NOTABLE * most][:3]
        names = Markup(", ").join(first) + " and " + last if first else last
        details.append("Its predictions lean most on " + names + ".")
    figures = [
        (_figure(key, value), _meaning(key))
        for key, value in errors.metrics.items()
        if key in _MEANINGS
    ]
    figures = [*figures[:3], (f"{model.n_rows:,}", "rows fitted")]
    lead = Markup("On {}, {}.").format(rows, _performance(model, errors.metrics))
    return Verdict(status, status == "Converged", lead, details, figures)


def _name(column: str) -> Markup:
    """Set apart from the sentence, which a name with spaces and commas would run into."""
    return Markup("<b>{}</b>").format(printable(column))


def _performance(model: Model, metrics: dict[str, float]) -> Markup:
    """In the first metric that has plain words."""
    key = next(key for key in metrics if key in _PERFORMANCE)
    own, guessed = (_figure(key, metrics[k]) for k in (key, f"baseline_{key}"))
    sentence = Markup(_PERFORMANCE[key] + ", against {} for {}")
    name = _name(model.target_name or "y")
    return sentence.format(name, own, guessed, wording.guessing(model.settings.loss))


def _error_ratio(metrics: dict[str, float]) -> float:
    """The model's error over a constant guess's. With a rare class, accuracy would hide a gain."""
    key = next(key for key in ("log_loss", "balanced_accuracy", *metrics) if key in metrics)
    own, guessed = metrics[key], metrics[f"baseline_{key}"]
    if key == "balanced_accuracy":
        own, guessed = 1 - own, 1 - guessed
    return own / guessed if guessed else 0.0


def _figure(key: str, value: float) -> str:
    return f"{value:.1%}" if key in (*_SHARES, "r2") else number(value, 3)


def _meaning(key: str) -> str:
    return _MEANINGS[key] + f" ({wording.metric_name(key)})" * (key not in _SHARES)
