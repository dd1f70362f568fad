"""Why a new row's prediction deserves less trust."""

import numpy as np

from downslope.matrices.storage import Codes, Storage
from downslope.support.arrays import Array
from downslope.tables.encoding import Encoding
from downslope.tables.gaps import gaps_in

_FAR = 0.25  # Of the training range's width, beyond either end of it.


def row_flags(encoding: Encoding, inputs: Storage) -> dict[str, Array]:
    """For each reason that applies to some of the encoded rows, which ones."""
    flags, gaps = {}, gaps_in(inputs)
    date_parts = {part.name for part in encoding.date_parts}  # Their date speaks for them.
    for at, column in enumerate(encoding.numbers):
        if column.name not in date_parts and at in gaps:
            flags[f"gap filled in {column.name}"] = gaps[at]
    low, high = np.array([(c.low, c.high) for c in encoding.numbers]).reshape(-1, 2).T
    margin = _FAR * (high - low)
    chunks = map(inputs.dense_rows, inputs.chunks())
    outside = [(values < low - margin) | (values > high + margin) for values in chunks]
    for at, is_far in enumerate(np.concatenate(outside).T if outside else []):
        if (name := encoding.numbers[at].name) not in date_parts:
            flags[f"far outside the training range of {name}"] = is_far & ~gaps.get(at, np.False_)
    if isinstance(codes := inputs.sparse_rows(), Codes):
        is_unseen = codes.columns >= encoding.level_starts[-1]
        for category, rows in zip(encoding.categories, is_unseen.T, strict=True):
            flags[f"unseen category in {category.name}"] = rows
    return {reason: rows for reason, rows in flags.items() if rows.any()}
