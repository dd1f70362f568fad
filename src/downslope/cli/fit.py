"""`downslope fit`: its flags."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from downslope.cli import options
from downslope.cli.outputs import check_outputs

if TYPE_CHECKING:
    from downslope.cli.fitting import Choice

# The flags that are the estimators' parameters, by how their text is read.
_TYPED = (
    "l1_ratio", "log_target", "fit_intercept", "quantile", "delta", "random_state", "checkpoint",
)  # fmt: skip
_WORDS = ("task", "loss", "solver", "schedule", "device")
_WORDS_OR_NUMBERS = (
    "alpha", "cv", "scale", "degree", "learning_rate", "batch_size", "max_epochs", "tol",
    "hidden_layer_sizes", "dropout", "validation_fraction",
)  # fmt: skip


def fit(
    file: options.Data,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    out: Annotated[Path | None, Option(help="Save the model to this file.")] = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
    task: Annotated[
        str | None, Option(help="regression or classification. By default, from the target.")
    ] = None,
    columns: Annotated[str | None, Option(help="Predict from these columns only: a,b")] = None,
    drop: Annotated[str | None, Option(help="Leave these columns out: a,b")] = None,
    categorical: Annotated[str | None, Option(help="Treat these columns as categories.")] = None,
    weight: Annotated[str | None, Option(help="The column of row weights.")] = None,
    derive: Annotated[
        list[str] | None, Option(help='Add a column: "area = frontage * depth". May be repeated.')
    ] = None,
    log_target: Annotated[
        bool, Option("--log-target", help="Fit the target's logarithm; predict in its own units.")
    ] = False,
    robust: options.Robust = False,
    model: Annotated[str, Option(help="linear, or mlp for a neural network.")] = "linear",
    loss: Annotated[
        str | None,
        Option(help="squared, absolute, quantile, huber or poisson; log, hinge or squared_hinge."),
    ] = None,
    alpha: Annotated[
        str, Option(help="The penalty's strength: a number, auto, cv, or a list to try.")
    ] = "auto",
    l1_ratio: Annotated[float, Option(help="The penalty's L1 share: 0 ridge, 1 lasso.")] = 0.0,
    cv: Annotated[str, Option(help="The number of cross-validation folds.")] = "auto",
    penalty_factor: Annotated[
        str | None, Option(help="Multiply some columns' penalty: area=0,age=2")
    ] = None,
    scale: Annotated[str, Option(help="zscore, minmax, mean or none.")] = "zscore",
    degree: Annotated[str, Option(help="The polynomial's degree, or cv.")] = "1",
    fit_intercept: Annotated[bool, Option(help="Whether to have a constant term.")] = True,
    quantile: Annotated[float, Option(help="For quantile loss.")] = 0.5,
    delta: Annotated[
        float | None, Option(help="For Huber loss. By default, from the data.")
    ] = None,
    class_weight: Annotated[str | None, Option(help="balanced, or like yes=5,no=1")] = None,
    solver: Annotated[
        str, Option(help="exact or descent; descent if one of its flags is given.")
    ] = "auto",
    optimizer: Annotated[
        str, Option(help="sgd, momentum, nesterov, rmsprop, adam or adamw; or like adam:beta1=0.8")
    ] = "auto",
    learning_rate: Annotated[str, Option(help="A number, or auto.")] = "auto",
    schedule: Annotated[str, Option(help="constant, cosine, inverse or one_cycle.")] = "auto",
    batch_size: Annotated[str, Option(help="A number of rows, or full.")] = "auto",
    max_epochs: Annotated[str, Option(help="The most passes over the rows.")] = "auto",
    tol: Annotated[str, Option(help="The gap at which to stop; 0 runs every epoch.")] = "auto",
    hidden_layer_sizes: Annotated[str, Option(help="A network's layers, like 64,64.")] = "auto",
    activation: Annotated[
        str, Option(help="relu, leaky_relu, elu, selu, gelu, swish, sigmoid, tanh or identity.")
    ] = "auto",
    dropout: Annotated[str, Option(help="The share of a network's units to drop.")] = "auto",
    validation_fraction: Annotated[
        str, Option(help="The share of rows that choose a network's best epoch.")
    ] = "auto",
    history: Annotated[
        Path | None, Option(help="Write each epoch's loss to this CSV file.")
    ] = None,
    random_state: Annotated[int, Option(help="Seeds the folds and the shuffling.")] = 0,
    checkpoint: Annotated[
        Path | None, Option(help="Save a descent's progress here, and resume from it.")
    ] = None,
    device: Annotated[str | None, Option(help="Fit on this device, such as cuda.")] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Share the work among this many local processes.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="The address of a Dask cluster whose workers can read the file.")
    ] = None,
    missing: options.Missing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    header: options.Header = None,
) -> None:
    """Fit a model and report how well it predicts unseen rows.

    \b
    downslope fit houses.csv --target price --out houses.model --report houses.html
    downslope fit houses.csv --target price --alpha cv --l1-ratio 1
    downslope fit houses.csv --target city --model mlp --drop age
    """
    flags = dict(locals())
    # Imported here so that --help and usage errors do not wait for NumPy and Polars.
    from downslope.cli.fitting import Outputs, fit_file
    from downslope.parts.dask_input import cluster
    from downslope.tables.files.writing import parse_table_format

    check_outputs([out, history, report, checkpoint], data=file)
    if history is not None:
        parse_table_format(history)
    outputs = Outputs(out, history, report, as_json, robust)
    asked = options.reading_in(flags), choice_in(flags), settings_in(flags)
    with cluster(workers, scheduler) as place:
        fit_file(file, *asked, outputs, place)


def choice_in(flags: dict[str, Any]) -> "Choice":
    from downslope.cli.fitting import Choice

    lists = (options.items(flags[name]) for name in ("columns", "drop", "categorical"))
    return Choice(flags["target"], flags["weight"], *lists)


def settings_in(flags: dict[str, Any]) -> dict[str, Any]:
    """The values that Python would be given."""
    from downslope.formulas.activations import ACTIVATIONS
    from downslope.formulas.optimizers import OPTIMIZERS

    class_weight, factors = flags["class_weight"], flags["penalty_factor"]
    if class_weight:
        is_word = class_weight.lower() == "balanced"
        class_weight = "balanced" if is_word else options.by_name(class_weight, "--class-weight")
    return {
        **{name: flags[name] for name in _TYPED},
        **{name: flags[name] and flags[name].lower().replace("-", "_") for name in _WORDS},
        **{name: options.word_or_number(flags[name]) for name in _WORDS_OR_NUMBERS},
        "family": flags["model"].lower(),
        "class_weight": class_weight,
        "penalty_factor": factors and options.by_name(factors, "--penalty-factor"),
        "derive": options.derived(flags["derive"]),
        "inference": True if flags["robust"] else "auto",
        "optimizer": options.formula(flags["optimizer"], OPTIMIZERS, "--optimizer"),
        "activation": options.formula(flags["activation"], ACTIVATIONS, "--activation"),
    }
