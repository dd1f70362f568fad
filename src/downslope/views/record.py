"""A fitted model as plain data, for `--json`."""

from typing import Any

import polars as pl

from downslope.models.history import History
from downslope.models.model import Model
from downslope.tables.frames import label_of
from downslope.views.summary import Summary


def model_record(model: Model, robust: bool = False) -> dict[str, Any]:
    summary, result, assessment = Summary(model, robust), model.result, model.assessment
    classes = None if model.classes is None else [label_of(c) for c in model.classes.tolist()]
    extras = {name: getattr(summary, name) for name in ("importance", "ratios", "inflation")}
    return {
        "model": model.settings.family,
        "task": model.settings.task,
        "target": model.target_name,
        "classes": classes,
        "rows": model.n_rows,
        "loss": model.settings.loss,
        "alpha": model.alpha,
        "degree": model.degree,
        "converged": result.converged,
        "iterations": len(model.history),
        "gap": result.gap,
        "solver": result.solver,
        "message": result.message,
        "metrics": {} if assessment is None else assessment.metrics,
        "measured_by": None if assessment is None else assessment.method,
        "coefficients": summary.coefficients.to_dicts(),
        **{name: None if frame is None else frame.to_dicts() for name, frame in extras.items()},
        "r_squared": summary.r_squared,
        "deviance": summary.deviance,
        "findings": summary.findings,
        "notes": summary.notes,
    }


def history_table(history: History) -> pl.DataFrame:
    columns = {name: history[name] for name in ("loss", "validation_loss", "learning_rate")}
    known = {name: values for name, values in columns.items() if values is not None}
    return pl.DataFrame(known).with_row_index("epoch", offset=1)
