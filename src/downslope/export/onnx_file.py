"""A whole model as an ONNX file. `docs/onnx.md` describes its inputs and outputs."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope import __version__
from downslope.models.model import Model, means
from downslope.support.arrays import Array
from downslope.support.atomic import replacing
from downslope.support.errors import InputError, listed

if TYPE_CHECKING:
    from downslope.export.graph import Graph


def write_onnx(model: Model, path: str | os.PathLike[str]) -> Any:
    """Write the file, and return its graph."""
    if importlib.util.find_spec("onnx") is None:
        raise InputError("Exporting needs the onnx package: pip install 'downslope[onnx]'.")
    from downslope.export.columns import encoded_inputs
    from downslope.export.graph import Graph
    from downslope.export.scores import scores_of

    graph = Graph()
    scores = scores_of(model, encoded_inputs(graph, model.terms))
    if model.classes is None:
        _add_regression(graph, model, scores.take(0, 1))
    else:
        _add_classification(graph, model, _labels(model.classes), scores)
    exported = graph.finished(
        model.target_name or "model", producer_name="downslope", producer_version=__version__
    )
    with replacing(path, "ONNX") as stream:
        stream.write(exported.SerializeToString())
    return exported.graph


def _add_regression(graph: Graph, model: Model, scores: Any) -> None:
    predictions: Any = means(model.settings.loss, model.unlogged(scores))
    graph.output("prediction", predictions, "In the target's own units.")


def _add_classification(graph: Graph, model: Model, labels: Array, scores: Any) -> None:
    from downslope.export.graph import WHOLE

    is_binary, order = model.n_scores == 1, listed(labels, most=len(labels))
    by_class: Any = np.hstack([0.0 * scores, scores]) if is_binary else scores
    best = by_class.then("ArgMax", dtype=WHOLE, axis=1, keepdims=0)
    graph.output("prediction", graph.value(labels).take(best, 0), "The class.")
    if model.settings.loss == "log":
        graph.output("probabilities", by_class.then("Softmax"), f"Of {order}.", len(labels))
    if is_binary:
        graph.output("scores", scores.take(0, 1), f"For the second of {order}.")
    else:
        graph.output("scores", scores, f"For {order}.", len(labels))


def _labels(classes: Array) -> Array:
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biufU" or labels.ndim != 1:
        raise InputError(
            f"Cannot export the class labels {listed(classes)}: give them as text or numbers."
        )
    return labels
