"""Checking what is to be predicted, and numbering its classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.devices.finding import device_of, on_host
from downslope.models.settings import Settings
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError, listed
from downslope.support.reductions import compute_range
from downslope.tables.arrays import one_per_row

MOST_CLASSES = 1000
_MIN_DEVICE_ROWS = 100_000


def class_codes(y: Any, n_rows: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them."""
    if (result := _encode_on_device(y, n_rows)) is not None:
        return result
    labels = one_per_row(np.asarray(on_host(y)), "y", n_rows)
    if labels.dtype == object:
        return _object_codes(labels)
    if labels.dtype.kind == "c":
        raise InputError("Complex data not supported: y must hold class labels.")
    if labels.dtype.kind in "iufb":
        low, high = labels.min(), labels.max()
        if not np.isfinite([low, high]).all():
            raise _missing_label(int(np.argmin(np.isfinite(labels))))
        is_high = labels == high
        if low != high and np.count_nonzero(is_high) + np.count_nonzero(labels == low) == n_rows:
            return np.array([low, high]), is_high  # Far quicker than a sort.
        if labels.dtype.kind == "f" and low != high and (labels != np.floor(labels)).any():
            raise InputError(
                "Unknown label type: the target is continuous, with fractions. "
                "Fit a regression, or give the classes as whole numbers or text."
            )
    return np.unique(labels, return_inverse=True)


def _encode_on_device(y: Any, row_count: int) -> tuple[Array, Array] | None:
    """Return `class_codes` of a long vector of finite labels on a device, and otherwise `None`."""
    device = device_of(y)
    if device is None or row_count < _MIN_DEVICE_ROWS or tuple(y.shape) != (row_count,):
        return None
    if not device.xp.all(device.xp.isfinite(labels := device.adopt(y))):
        return None
    distinct_labels, indices = device.xp.unique_inverse(labels)
    classes, codes = class_codes(device.fetch(distinct_labels), distinct_labels.shape[0])
    return classes, device.fetch(device.take(device.put(codes.astype(np.float64)), indices))


def _object_codes(labels: Array) -> tuple[Array, Array]:
    values = labels.tolist()
    distinct = set(values)
    for label in distinct:
        if label is None or (str(label) in ("nan", "<NA>", "NaT") and not isinstance(label, str)):
            raise _missing_label(next(row for row, value in enumerate(values) if value is label))
    try:
        ordered = sorted(distinct)
    except TypeError:
        raise InputError(f"The class labels are of mixed types: {listed(distinct)}.") from None
    classes = np.fromiter(ordered, dtype=object, count=len(ordered))
    positions = {label: position for position, label in enumerate(ordered)}
    return classes, np.fromiter(map(positions.__getitem__, values), np.intp, len(values))


def _missing_label(row: int) -> InputError:
    return InputError(f"y has NaN, infinity or no label at row {row} (counting from 0).")


def count_scores(classes: Array | None) -> int:
    """A regression has one score a row, and so have two classes."""
    return 1 if classes is None or len(classes) == 2 else len(classes)


def check_classes(classes: Array) -> None:
    if len(classes) < 2:
        raise InputError(
            f"The target has only one class ({listed(classes)}), so there is nothing to tell apart."
        )
    check_class_count(classes)


def check_class_count(classes: Array) -> None:
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"The target has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "If it is a quantity, fit a regression."
        )


def class_weights(given: Any, classes: Array, totals: Array) -> Array:
    """The weight of each class, from `class_weight` and each class's total row weight."""
    if not isinstance(given, Mapping):
        return np.where(totals > 0, totals.mean() / np.where(totals > 0, totals, 1.0), 0.0)
    labels = classes.tolist()
    # A fold of the data may lack a class that the weights name, so only a mismatch is refused.
    if (unknown := [key for key in given if key not in labels]) and set(labels) - set(given):
        raise InputError(f"class_weight names {listed(unknown)}; the classes are {listed(labels)}.")
    return np.array([given.get(label, 1.0) for label in labels], dtype=np.float64)


def check_not_negative(target: Array) -> None:
    """For Poisson loss."""
    if compute_range(target)[0] < 0:
        row = int(np.argmax(target < 0))
        raise InputError(
            f"Poisson loss needs a target of zero or more, but row {row} (counting from 0) "
            f"is negative: {target[row]:g}."
        )


def check_counts(target: Array) -> None:
    lowest, highest = compute_range(target)
    if lowest < 0:
        check_not_negative(target)
    if not highest:
        raise InputError("Poisson loss needs a target above zero in at least one row.")


def logarithm(target: Array, kept: Index | None) -> Array:
    """For `log_target`. `kept` has the caller's row numbers."""
    for row in np.flatnonzero(target <= 0)[:1]:
        raise InputError(
            f"log_target needs a target above zero, but row {row if kept is None else kept[row]} "
            f"(counting from 0) is {target[row]:g}. Poisson loss allows zeros."
        )
    return np.asarray(np.log(target, dtype=np.float64))


def original_target(settings: Settings, fitted: Array) -> Array:
    """Values on the scale that the fit works on, in the target's own units."""
    return np.exp(fitted) if settings.log_target else fitted
