"""`downslope export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from downslope.cli import options
from downslope.cli.outputs import check_outputs
from downslope.cli.terminal import note
from downslope.support.errors import listed


def export(
    model_path: options.Model,
    onnx: Annotated[Path, Option(metavar="FILE", help="The ONNX file to write.")],
) -> None:
    """Write a saved model, encoding included, for runtimes that have no Python.

    \b
    downslope export houses.model --onnx houses.onnx
    """
    from downslope.export.onnx_file import write_onnx
    from downslope.models import model_file

    check_outputs([onnx], model=model_path)
    graph = write_onnx(model_file.load(model_path), onnx)
    inputs, outputs = (listed(end.name for end in ends) for ends in (graph.input, graph.output))
    note(f"Wrote {onnx}. It takes {inputs}, and gives {outputs}.")
