"""For writing a loss of your own, as `docs/extending.md` shows. The built-in ones go by name."""

from downslope.formulas.losses import KinkedLoss, Loss, kinked_slope, kinked_value

__all__ = ["KinkedLoss", "Loss", "kinked_slope", "kinked_value"]
