"""The size of each input column's effect in a linear model whose terms are not its columns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from downslope.models.linear import LinearModel
from downslope.support.arrays import Array
from downslope.tables.derived import columns_in, spelling
from downslope.tables.encoding import Encoding
from downslope.tables.terms import Terms


def has_one_term_per_column(terms: Terms) -> bool:
    """Whether each coefficient belongs to one input column, in that column's own units."""
    encoding = terms.encoding
    is_plain = encoding is None or not (
        encoding.categories
        or encoding.left_out
        or encoding.added
        or any(column.kind == "date" for column in encoding.numbers)
    )
    return is_plain and terms.polynomial is None


def compute_column_effects(model: LinearModel) -> Array:
    """Estimate the standard deviation that each input column contributes to the scores.

    Terms are treated as uncorrelated. A term counts for every column that it is computed from.
    """
    terms, encoding = model.terms, model.terms.encoding
    coef = model.coef.reshape(len(model.coef), -1)
    variances = _compute_number_variances(model, coef)
    if encoding is None:
        return np.sqrt(variances)
    by_name = dict.fromkeys(encoding.inputs, 0.0)
    by_name.update(zip(encoding.number_names, variances.tolist(), strict=True))
    for (column, levels), shares in zip(terms.categories, _get_level_shares(encoding), strict=True):
        centred = coef[levels] - shares @ coef[levels]
        by_name[column.name] = float((shares @ centred**2).sum())
    for part in encoding.date_parts:
        by_name[part.source] += by_name.pop(part.name)
    formulas = {} if encoding.derivation is None else encoding.derivation.formulas
    for name, formula in reversed(formulas.items()):  # A formula may read an earlier one.
        variance = by_name.pop(name, 0.0)
        for source in {spelling(source, list(by_name)) for source in columns_in(name, formula)}:
            if source in by_name:
                by_name[source] += variance
    return np.sqrt(list(by_name.values()))


def _compute_number_variances(model: LinearModel, coef: Array) -> Array:
    terms, encoding = model.terms, model.terms.encoding
    numbers = slice(1, 1 + terms.n_numbers)
    if (polynomial := terms.polynomial) is not None:  # Its columns are scaled already.
        squares = ((coef[numbers] * terms.basis.unit[:, None]) ** 2).sum(axis=1)
        return polynomial.sum_by_column(squares)
    assert encoding is not None
    if encoding.filler is None:
        deviations = np.array([column.typical_deviation for column in encoding.numbers])
    else:
        deviations = encoding.filler.deviation[: terms.n_numbers]
    slopes = model.raw_coef.reshape(len(model.raw_coef), -1)[numbers]
    return np.asarray(((slopes * deviations[:, None]) ** 2).sum(axis=1))


def _get_level_shares(encoding: Encoding) -> Iterator[Array]:
    """Yield each category's level frequencies if the imputer recorded them, or else equal ones."""
    start = len(encoding.numbers)
    for column, width in zip(encoding.categories, encoding.filling_widths, strict=True):
        if encoding.filler is None or not width:
            yield np.full(len(column.levels), 1 / len(column.levels))
        else:
            shares = encoding.filler.mean[start : start + width]
            yield np.r_[1 - shares.sum(), shares].clip(0)
        start += width
