"""The activations, for when their own parameters matter: `activation=Swish(beta=2.0)`."""

from downslope.formulas.activations import (
    ELU,
    GELU,
    SELU,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    Swish,
    Tanh,
)

__all__ = ["ELU", "GELU", "SELU", "Identity", "LeakyReLU", "ReLU", "Sigmoid", "Swish", "Tanh"]
