"""The report on a comparison."""

import os
from collections.abc import Sequence

from downslope.views.comparison import Comparison
from downslope.views.plots.comparisons import draw_comparison, suited_kind
from downslope.views.report.page import check_path, write_page
from downslope.views.report.pictures import Picture, house_style

_CAPTIONS = {
    "curves": ("Learning curves", "The loss on the training rows as each run went on."),
    "coefficients": ("Coefficients", "A hollow mark is exactly zero."),
    "lines": ("Fitted lines", "Each run's prediction, over the rows."),
    "errors": ("Errors", "Held-out error far above training error means overfitting."),
}


def write_comparison(
    comparison: Comparison, path: str | os.PathLike[str], remarks: Sequence[str] = ()
) -> None:
    """`remarks` say how the data was read."""
    check_path(path)
    kinds = dict.fromkeys([suited_kind(comparison), *["errors"] * bool(comparison.fitted)])
    varied = " and ".join(name.replace("_", " ") for name in comparison.varied)
    target = f" for {comparison.target_name}" if comparison.target_name else ""
    with house_style():
        pictures = {kind: Picture(*_CAPTIONS[kind]) for kind in kinds}
        for kind, picture in pictures.items():
            draw_comparison(picture.ax, comparison, kind)
        write_page(
            "comparison.html",
            path,
            title=f"Comparing {varied}{target}",
            heading=comparison.heading,
            comparison=comparison,
            pictures=list(pictures.values()),
            remarks=remarks,
        )
