"""`downslope show`."""

from downslope.cli import options
from downslope.cli.terminal import print_json, print_result


def show(
    model_path: options.Model, as_json: options.AsJson = False, robust: options.Robust = False
) -> None:
    """Print a saved model: its equation, its coefficients and how its fit went.

    \b
    downslope show houses.model
    downslope show houses.model --robust --json
    """
    from downslope.models import model_file
    from downslope.views.record import model_record
    from downslope.views.summary import Summary

    model = model_file.load(model_path)
    if as_json:
        print_json(model_record(model, robust))
    else:
        print_result(str(Summary(model, robust)))
