"""`downslope evaluate`."""

from typing import Annotated, Any

from typer import Option

from downslope.cli import options
from downslope.cli.terminal import note, print_json, print_result
from downslope.support.errors import InputError


def evaluate(
    model_path: options.Model,
    file: options.Data,
    as_json: options.AsJson = False,
    target: Annotated[
        str | None, Option(help="The column of true values. By default, the one it was fitted to.")
    ] = None,
    weight: Annotated[str | None, Option(help="A column of row weights.")] = None,
    missing: options.Missing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    header: options.Header = None,
) -> None:
    """Measure a saved model's error on a file that holds the true values.

    \b
    downslope evaluate houses.model houses.csv
    downslope evaluate houses.model houses.csv --target price --json
    """
    reading = options.reading_in(locals())
    import polars as pl

    from downslope.cli.inputs import on_each_part, read_for
    from downslope.models import model_file
    from downslope.models.evaluation import compared, evaluate_on, evaluate_parts
    from downslope.tables.frames import Table
    from downslope.views.record import model_record
    from downslope.views.wording import metric_lines

    model = model_file.load(model_path)
    if not (target := target or model.target_name):
        raise InputError("This model does not know its target's name. Give it with --target.")
    data, inputs_of = read_for(model, file, reading)
    truth, weight = data.column(target), weight and data.column(weight)

    def scores(rows: pl.DataFrame) -> Any:
        is_by_position = model.terms.encoding is None
        return model.scores(
            inputs_of(rows.drop({truth, weight or truth}) if is_by_position else rows)
        )

    if isinstance(table := data.table, pl.DataFrame):
        assessment, n_rows = evaluate_on(model, scores(table), Table(table), truth, weight)
    else:
        parts = on_each_part(
            table, lambda rows: compared(model, scores(rows), Table(rows), truth, weight)
        )
        assessment, n_rows = evaluate_parts(model, parts, truth)
    if n_rows < data.n_rows:
        note(f"Left out {data.n_rows - n_rows:,} rows with no {truth!r}.")
    if as_json:
        measured = {"rows": n_rows, "metrics": assessment.metrics, "measured_by": assessment.method}
        print_json(model_record(model) | measured)
    else:
        print_result("\n".join(metric_lines(model.settings.loss, assessment, "Error")))
