"""`downslope compare`: its flags, which are `fit`'s and `--vary`."""

import inspect
from typing import Annotated, Any

from typer import Option

from downslope.cli import fit
from downslope.cli.outputs import check_outputs

_ONLY_FOR_ONE_FIT = ("out", "history", "robust", "checkpoint", "workers", "scheduler")


def compare(**flags: Any) -> None:
    """Fit once for each value of some parameters, and judge all on the same held-out rows.

    \b
    downslope compare houses.csv --target price --vary optimizer=sgd,momentum,adam
    downslope compare houses.csv --target price --vary degree=1,2,3 --report degrees.html
    """
    from downslope.cli.comparing import compare_file

    check_outputs([flags["report"]], data=flags["file"])
    compare_file(flags | dict.fromkeys(_ONLY_FOR_ONE_FIT))


def _flags() -> inspect.Signature:
    explanation = (
        "A flag's name and its values, like learning-rate=0.01,0.1, or penalty=none,l1,l2. Put ; "
        "between values that hold commas. Repeat it to try every combination."
    )
    file, target, *others = inspect.signature(fit.fit).parameters.values()
    annotation = Annotated[list[str] | None, Option(help=explanation)]
    vary = target.replace(name="vary", annotation=annotation)
    shared = [flag for flag in others if flag.name not in _ONLY_FOR_ONE_FIT]
    return inspect.Signature([file, target, vary, *shared])


compare.__signature__ = _flags()  # type: ignore[attr-defined]
