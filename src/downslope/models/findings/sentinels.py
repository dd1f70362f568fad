"""Numbers such as -200 or 9999 that stand for a gap."""

from collections.abc import Iterator

import numpy as np

from downslope.models.findings.sample import Sample
from downslope.support.arrays import Array
from downslope.support.errors import listed

_FEWEST_REPEATS = 3
_FEWEST_OTHER_VALUES = 4
_APART = 0.75  # Of the range of the other values.
_APART_IF_ONLY_NEGATIVE = 0.1
_TIMES_THE_NEXT_STEP = 4


def sentinels(sample: Sample) -> Iterator[str]:
    data = sample.data
    places = np.flatnonzero(_repeats_an_extreme(sample.numbers)).tolist()
    if (encoding := data.encoding) is not None:
        places = [at for at in places if encoding.numbers[at].kind == "number"]
        places = [at for at in places if sample.names[at] not in encoding.added]
    columns = {sample.names[at]: sample.numbers[:, at] for at in places}
    if data.classes is None and _repeats_an_extreme(sample.target):
        columns[data.target_name or "y"] = sample.target
    by_value: dict[str, list[str]] = {}
    for name, values in columns.items():
        ordered = np.sort(values)
        for side, run in (1, ordered), (-1, -ordered[::-1]):
            if _starts_apart(run, may_be_only_negative=side == 1):
                by_value.setdefault(f"{side * run[0]:.12g}", []).append(name)
    for value, names in by_value.items():
        yield (
            f"{value} recurs far from every other value in {listed(names, 20)}. If it stands for "
            f"a gap, use --missing {value}."
        )


def _repeats_an_extreme(values: Array) -> Array:
    lowest, highest = ((values == end).sum(axis=0) for end in (values.min(0), values.max(0)))
    return np.asarray(np.maximum(lowest, highest) >= _FEWEST_REPEATS)


def _starts_apart(ordered: Array, may_be_only_negative: bool) -> bool:
    """Whether the lowest value repeats, far below the rest. Zero is usually meant."""
    if ordered[_FEWEST_REPEATS - 1] != ordered[0]:
        return False
    distinct = np.unique(ordered)
    if len(distinct) <= _FEWEST_OTHER_VALUES or distinct[0] == 0:
        return False
    lowest, second, third = distinct[:3]
    is_only_negative = may_be_only_negative and lowest < 0 <= second
    share = _APART_IF_ONLY_NEGATIVE if is_only_negative else _APART
    step = max(third - second, np.median(np.diff(distinct[1:])))
    return bool(second - lowest > max(share * (distinct[-1] - second), _TIMES_THE_NEXT_STEP * step))
