"""The optimizers, for when their own parameters matter: `optimizer=Adam(beta1=0.8)`."""

from downslope.formulas.optimizers import SGD, Adam, AdamW, Momentum, Nesterov, RMSProp

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Nesterov", "RMSProp"]
