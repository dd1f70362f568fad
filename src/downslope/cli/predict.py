"""`downslope predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from downslope.cli import options
from downslope.cli.outputs import check_outputs


def predict(
    model_path: options.Model,
    file: options.Data,
    out: Annotated[
        Path | None, Option(help="Write to this CSV or Parquet file, not to standard output.")
    ] = None,
    interval: Annotated[
        float | None, Option(help="Add lower and upper ends that hold this share, such as 0.9.")
    ] = None,
    missing: options.Missing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    header: options.Header = None,
) -> None:
    """Give back every row of a file, in order, with a prediction added.

    \b
    downslope predict houses.model new.csv
    downslope predict houses.model new.csv --out scored.csv --interval 0.9
    """
    reading = options.reading_in(locals())
    from downslope.cli.predicting import predict_file
    from downslope.tables.files.writing import parse_table_format

    check_outputs([out], data=file, model=model_path)
    if out is not None:
        parse_table_format(out)
    predict_file(model_path, file, reading, out, interval)
