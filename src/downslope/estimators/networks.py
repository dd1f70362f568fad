"""The network estimators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from downslope.estimators.attributes import FittedAttribute
from downslope.estimators.base import Estimator
from downslope.estimators.callbacks import observing
from downslope.estimators.tasks import Classifier, Regressor
from downslope.formulas.network import Network
from downslope.models.network import NetworkModel
from downslope.models.sources import load_rows
from downslope.models.training import held_out_like
from downslope.support.errors import InputError


class NetworkEstimator(Estimator[NetworkModel]):
    _family = "mlp"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Fit the network. `X`, `y` and `sample_weight` are as in `LinearRegressor.fit`.

        With `X_val` and `y_val`, those rows choose the best epoch and all of `X` is trained on.
        """
        from downslope.models.network_fitting import fit_network

        y_val = y if y_val is None and X_val is not None and isinstance(y, str) else y_val
        if (X_val is None) != (y_val is None):
            raise InputError("X_val and y_val must be given together.")
        settings, data = self._prepared(X, y, sample_weight)
        X_val, y_val = load_rows(X_val, y_val, like=data)
        validation = None if X_val is None else held_out_like(data, settings, X_val, y_val)
        with observing(self, X, y, sample_weight) as observer:
            return self._store_fit(fit_network(settings, data, observer, validation), X, data)

    @FittedAttribute
    def networks_(self) -> list[Network]:
        """The networks that predict, so an in-place change of their weights takes effect."""
        return self._fitted().members

    @FittedAttribute
    def hidden_layer_sizes_(self) -> tuple[int, ...]:
        return tuple(len(bias) for bias in self.networks_[0].biases[:-1])


class MLPRegressor(Regressor[NetworkModel], NetworkEstimator):
    """Predicts a number with a small neural network. Inputs and target are scaled inside.

    The parameters that are not described here are `LinearRegressor`'s. The penalty falls on the
    weights, for the scaled target, and never on the biases.

    Args:
        hidden_layer_sizes: "auto" is the tuned recipe for tables: a few networks on enriched
            inputs, averaged. Sizes such as `(64, 64)` give exactly that plain network.
        activation: "relu", "leaky_relu", "elu", "selu", "gelu", "swish", "sigmoid", "tanh",
            "identity", or an object from `downslope.activations`.
        dropout: The share of hidden outputs that each training row loses.
        validation_fraction: The share of rows held out to choose the best epoch. With 0, or with
            fewer than 40 rows, all are trained on.
        alpha: The penalty's strength, as a number.
        tol: With 0, every epoch runs.
        inference: Whether to measure importance, intervals and findings. "auto": for tables.

    Attributes:
        networks_: Each network's `weights` and `biases`, for its scaled inputs and target.
        hidden_layer_sizes_: The sizes used.
        result_, history_, n_iter_: As in `LinearRegressor`.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: Any = "auto",
        *,
        loss: Any = "squared",
        dropout: float | str = "auto",
        validation_fraction: float | str = "auto",
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        scale: str | None = "zscore",
        degree: int = 1,
        derive: Mapping[str, str] | None = None,
        fit_intercept: bool = True,
        log_target: bool = False,
        quantile: float = 0.5,
        delta: float | None = None,
        optimizer: Any = "auto",
        learning_rate: float | str = "auto",
        schedule: str = "auto",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        tol: float | str = "auto",
        inference: bool | str = "auto",
        random_state: Any = 0,
        device: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self._keep(locals())


class MLPClassifier(Classifier[NetworkModel], NetworkEstimator):
    """Predicts a class with a small neural network.

    `loss` and `class_weight` are `LinearClassifier`'s, and the rest is `MLPRegressor`'s.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: Any = "auto",
        *,
        loss: Any = "log",
        class_weight: Any = None,
        dropout: float | str = "auto",
        validation_fraction: float | str = "auto",
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        scale: str | None = "zscore",
        degree: int = 1,
        derive: Mapping[str, str] | None = None,
        fit_intercept: bool = True,
        optimizer: Any = "auto",
        learning_rate: float | str = "auto",
        schedule: str = "auto",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        tol: float | str = "auto",
        inference: bool | str = "auto",
        random_state: Any = 0,
        device: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self._keep(locals())
