"""Results that can draw themselves. The layer that computes them knows nothing of pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from downslope.models import paths, surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Path(paths.Path):
    __doc__ = paths.Path.__doc__

    def plot(self, ax: Any = None, *, alpha: float | None = None, scaled: bool = True) -> Figure:
        """Draw each coefficient against the penalty's strength.

        Args:
            ax: The axes to draw on. By default, those of a new figure.
            alpha: A strength to mark, such as a fitted model's `alpha_`.
            scaled: Whether to show `scaled_coefs`, which can be compared, where there are any.
        """
        from downslope.views.plots.canvas import drawn
        from downslope.views.plots.penalties import draw_penalty_path

        return drawn(ax, draw_penalty_path, self, alpha, scaled)


class LossSurface(surface.LossSurface):
    __doc__ = surface.LossSurface.__doc__

    def plot(self, ax: Any = None) -> Figure:
        """Draw the objective's contours, and the grid's best point."""
        from downslope.views.plots.canvas import drawn
        from downslope.views.plots.contours import draw_surface

        return drawn(ax, draw_surface, self)
