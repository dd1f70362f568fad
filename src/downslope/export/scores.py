"""A model's scores, rows by classes, from its encoded inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from downslope.export.columns import Encoded
from downslope.models.linear import LinearModel
from downslope.models.model import Model
from downslope.models.network import NetworkModel
from downslope.support.arrays import Index
from downslope.support.errors import InputError
from downslope.tables.polynomial import Polynomial


def scores_of(model: Model, inputs: Encoded) -> Any:
    if (polynomial := model.terms.polynomial) is not None:
        inputs = inputs._replace(numbers=_multiplied_out(polynomial, inputs.numbers))
    if isinstance(model, NetworkModel):
        return _network_scores(model, inputs)
    assert isinstance(model, LinearModel)
    return _linear_scores(model, inputs)


class _Terms:
    """What `Polynomial.multiply_out` fills, in order. It asks for terms that are columns here."""

    def __init__(self) -> None:
        self.values: Any = None

    def __getitem__(self, terms: Index) -> Any:
        return self.values.take(terms, 1)

    def __setitem__(self, terms: slice, values: Any) -> None:
        self.values = values if self.values is None else np.hstack([self.values, values])


def _multiplied_out(polynomial: Polynomial, numbers: Any) -> Any:
    return polynomial.multiply_out(polynomial.basis.apply(numbers), _Terms()).values


def _linear_scores(model: LinearModel, inputs: Encoded) -> Any:
    basis, split = model.terms.basis, 1 + model.terms.n_numbers
    coef = model.coef.reshape(len(model.coef), -1)
    numbers = inputs.numbers if basis.changes_nothing else basis.apply(inputs.numbers)
    scores = numbers @ coef[1:split] + coef[0]
    return scores if inputs.levels is None else scores + inputs.levels @ coef[split:]


def _network_scores(model: NetworkModel, inputs: Encoded) -> Any:
    features, scale = model.features, model.target_scale
    if features.sparse_units.size:
        dense = inputs.numbers * features.sparse_units
    else:
        dense = features.apply(inputs.numbers)
    dense.shape = None, features.n_dense + features.sparse_units.size
    try:
        scores = [list(member.layers(dense, inputs.levels))[-1] for member in model.members]
    except (TypeError, AttributeError) as problem:
        raise InputError(
            f"Cannot export the activation {model.members[0].activation!r}: write it in operators "
            f"and downslope.primitives alone ({str(problem).partition(':')[0]})."
        ) from problem
    return scale.origin + scale.unit * (sum(scores[1:], scores[0]) / len(scores))
