"""`downslope compare`: from the file to the printed table."""

from dataclasses import replace
from typing import Any

from typer import Exit

from downslope.cli import fitting
from downslope.cli.fit import choice_in, settings_in
from downslope.cli.options import reading_in
from downslope.cli.terminal import note, print_json, print_result
from downslope.models.comparison import (
    Variation,
    changed,
    check_variations,
    combinations,
    run_trials,
)
from downslope.models.sampling import gathered
from downslope.models.settings import Settings, check_choice
from downslope.models.training import Training
from downslope.support.errors import InputError
from downslope.views.comparison import Comparison
from downslope.views.text import wrapped

_NUMBERS = {"l1_ratio": float, "quantile": float, "delta": float, "random_state": int}
_SWITCHES = ("log_target", "fit_intercept")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_FIXED = ("task", "family", "inference", "cv", "checkpoint")


def compare_file(flags: dict[str, Any]) -> None:
    shared = settings_in(flags)
    names = ["model", "penalty", *(name for name in shared if name not in _FIXED)]
    runs = combinations(_choices(flags["vary"], names))
    changes = [_changes(flags, texts) for texts in runs]

    choice = choice_in(flags)
    data, target = fitting.read_with_target(flags["file"], reading_in(flags), choice)
    rows = gathered(data.table)
    data = replace(data, table=rows.X)
    task, reason = fitting.task_for(target, shared["task"], changes[0].get("loss", shared["loss"]))
    shared |= {"task": task, "inference": False}
    variations = [
        Variation(
            {name: own[name] if _is_plain(own[name]) else text for name, text in texts.items()},
            fitting.settings_for(data, target, changed(shared, own)),
        )
        for texts, own in zip(runs, changes, strict=True)
    ]
    check_variations(variations)

    def prepare(settings: Settings) -> Training:
        return fitting.training_for(data, target.name, choice, settings).at_hand()

    read = fitting.what_was_read(flags["file"], data, prepare(variations[0].settings), reason)
    for line in (line for sentence in read for line in wrapped(sentence)):
        (note if flags["as_json"] else print_result)(line)
    weight = choice.weight and data.column(choice.weight)
    X, y = data.examples(target.name)
    comparison = Comparison(run_trials(variations, prepare), rows._replace(X=X, y=y, weight=weight))
    if flags["as_json"]:
        figures = {name: getattr(comparison, name) for name in ("metric", "best", "steady_rate")}
        print_json(figures | {"runs": comparison.table.to_dicts()})
    else:
        print_result(f"\n{comparison}")
    if flags["report"] is not None:
        from downslope.views.report.comparison import write_comparison

        write_comparison(comparison, flags["report"], [*read, *data.notes])
        note(f"Wrote the report to {flags['report']}.")
    if not comparison.fitted:
        raise Exit(1)


def _choices(texts: list[str] | None, names: list[str]) -> dict[str, list[str]]:
    """Each `--vary name=a,b` as the name and its values, still as typed."""
    choices: dict[str, list[str]] = {}
    for text in texts or [""]:
        name, _, listed = text.partition("=")
        name = name.strip().lstrip("-").lower().replace("-", "_")
        values = [value.strip() for value in listed.split(";" if ";" in listed else ",")]
        if not name or not any(values) or name in choices:
            raise InputError(
                "--vary takes each parameter once, with its values, like "
                f"--vary optimizer=sgd,adam{f', not {text!r}' * bool(text)}."
            )
        check_choice("The name after --vary", name, names)
        choices[name] = list(filter(None, values))
    return choices


def _changes(flags: dict[str, Any], texts: dict[str, str]) -> dict[str, Any]:
    """Each value is understood as its own flag would understand it."""
    settings = settings_in(flags | {name: _flag_value(name, text) for name, text in texts.items()})
    return {name: settings.get(name, text.lower()) for name, text in texts.items()}


def _flag_value(name: str, text: str) -> Any:
    if name in _SWITCHES:
        check_choice(name, text.lower(), _TRUTHS)
        return _TRUTHS[text.lower()]
    if name in _NUMBERS:
        try:
            return _NUMBERS[name](text)
        except ValueError:
            raise InputError(f"{name} must be a number, not {text!r}.") from None
    if name in ("derive", "class_weight", "penalty_factor") and text.lower() == "none":
        return None
    return [text] if name == "derive" else text


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float)
