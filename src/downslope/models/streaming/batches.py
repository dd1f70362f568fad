"""The entry point of `partial_fit`: encodes a batch, and updates the model with it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from downslope.models import accumulating
from downslope.models.given import Given
from downslope.models.linear import LinearModel
from downslope.models.model import Model
from downslope.models.settings import Settings
from downslope.models.streaming.descent import DescentState, continue_descent
from downslope.models.streaming.layout import LayoutChange
from downslope.models.streaming.learner import Learner
from downslope.models.streaming.linear import LinearLearner
from downslope.models.sums import MOST_TERMS
from downslope.models.training import Series, Training, request_for, validate_rows
from downslope.support.errors import InputError
from downslope.tables.encoding import Encoding
from downslope.tables.frames import Table
from downslope.tables.schema_growth import SchemaState, extend_encoding


@dataclass(frozen=True)
class StreamState:
    """What `partial_fit` carries between calls besides the model. No model file holds it."""

    schema: SchemaState | None = None
    descent: DescentState[Any] | None = None


def learn_batch(
    settings: Settings,
    X: Any,
    y: Any,
    weight: Any,
    series: Series,
    model: Model | None,
    state: StreamState,
) -> tuple[Model, StreamState]:
    """Return the next model and state. The arguments are unchanged, even after an error."""
    learner = _create_learner(settings)
    given, name = validate_rows(settings, X, y, weight, series), y if isinstance(y, str) else None
    if model is not None and (encoding := model.terms.encoding) is not None:
        schema = state.schema or SchemaState.from_encoding(encoding, model.n_rows)
        encoding, schema = _extend_schema(settings, encoding, schema, given)
        model, descent = _apply_encoding(learner, settings, model, state.descent, encoding)
        state, series = StreamState(schema, descent), replace(series, terms=model.terms)
    batch = Training.encode_rows(settings, given, name, series)
    if model is None and batch.encoding is not None:
        state = StreamState(_extend_schema(settings, batch.encoding, SchemaState(), given)[1])

    earlier_rows = 0 if model is None else model.n_rows
    mean_weight = (model and model.mean_weight) or batch.total_weight / batch.n_rows
    updated, descent = _update_model(learner, settings, batch, model, state.descent, mean_weight)
    updated.n_rows = earlier_rows + batch.n_rows
    updated.source = {} if model is None else model.source
    updated.record_mean_weight((earlier_rows * mean_weight + batch.total_weight) / updated.n_rows)
    return updated, replace(state, descent=descent)


def _create_learner(settings: Settings) -> Learner[Any, Any]:
    if settings.family == "linear":
        return LinearLearner()
    from downslope.models.streaming.network import NetworkLearner

    return NetworkLearner()


def _extend_schema(
    settings: Settings, encoding: Encoding, schema: SchemaState, given: Given
) -> tuple[Encoding, SchemaState]:
    if not isinstance(given.source, Table):  # A table of numbers may be followed by arrays.
        return encoding, replace(schema, row_count=schema.row_count + given.n_rows)
    with_season = request_for(settings, (), ()).with_season
    return extend_encoding(encoding, schema, given.source, given.target.astype(float), with_season)


def _apply_encoding(
    learner: Learner[Any, Any],
    settings: Settings,
    model: Model,
    descent: DescentState[Any] | None,
    encoding: Encoding,
) -> tuple[Model, DescentState[Any] | None]:
    change = LayoutChange(settings, model.terms, encoding)
    if isinstance(model, LinearModel) and model.sums is not None:
        is_small = not change.adds_terms or len(change.term_indices) <= MOST_TERMS
        sums = accumulating.remap_sums(model.sums, change) if is_small else None
        model = replace(model, sums=sums)
    if not change.adds_terms:
        return replace(model, terms=change.terms), descent
    if descent is not None:
        descent = descent.remap_layout(change, learner.remap_optimizer(descent.optimizer, change))
    return learner.remap_model(model, change), descent


def _update_model(
    learner: Learner[Any, Any],
    settings: Settings,
    batch: Training,
    model: Model | None,
    descent: DescentState[Any] | None,
    mean_weight: float,
) -> tuple[Model, DescentState[Any] | None]:
    """Least squares is updated exactly where it can be. Everything else descends."""
    reason = None
    if settings.family == "linear" and settings.loss == "squared" and not settings.descends:
        assert model is None or isinstance(model, LinearModel)
        if (reason := accumulating.obstacle(settings, batch, model)) is None:
            return accumulating.continue_exactly(settings, batch, model), None
        if settings.solver == "exact":
            raise InputError(f"{reason}. Leave solver='exact' out to go on by descent, or use fit.")
    updated, descent = continue_descent(learner, settings, batch, model, descent, mean_weight)
    if reason is not None:
        updated.result = replace(updated.result, message=f"{updated.result.message} {reason}.")
    return updated, descent
