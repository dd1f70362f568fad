"""The functions that a formula of your own may use, as `docs/extending.md` shows."""

from downslope.formulas.primitives import exp, log, log1p, maximum, minimum, sqrt, where

__all__ = ["exp", "log", "log1p", "maximum", "minimum", "sqrt", "where"]
