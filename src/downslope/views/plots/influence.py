"""Which terms and columns matter most, and so deserve the picture."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from downslope.matrices.basis import Basis
from downslope.matrices.storage import Codes, Storage
from downslope.models.linear import LinearModel
from downslope.models.network import NetworkModel
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.tables.terms import expanded
from downslope.views.plots.sample import Sample

_SHUFFLED_ROWS = 200
_MOST_CANDIDATES, _CANDIDATE_VALUES = 30, 3000
_MEASURED_VALUES = 4_000_000


def term_spreads(sample: Sample) -> Array:
    """Each term's standard deviation among the rows."""
    terms = sample.model.terms
    polynomial = terms.polynomial
    if polynomial is not None:
        polynomial = replace(polynomial, basis=Basis.plain(len(polynomial.basis.shift)))
    storage = expanded(terms.storage(sample.columns.X), terms.encoding, polynomial)
    shares = sample.shares
    variances = [np.zeros(1), _compute_dense_variances(storage, shares)]
    if isinstance(sparse := storage.sparse_rows(), Codes):
        weights = np.repeat(shares, sparse.columns.shape[1])
        means = np.bincount(sparse.columns.ravel().astype(np.intp), weights, sparse.width)
        variances.append(means - means**2)
    elif sparse is not None:
        variances.append(shares @ sparse**2 - (shares @ sparse) ** 2)
    return np.asarray(np.sqrt(np.concatenate(variances)[: len(terms.names)].clip(0)))


def _compute_dense_variances(storage: Storage, shares: Array) -> Array:
    """In chunks of rows, because a polynomial's terms may not fit in memory."""
    chunk_count = 1 + storage.n_rows * storage.n_dense // _MEASURED_VALUES
    chunks = np.array_split(np.arange(storage.n_rows), min(chunk_count, storage.n_rows))

    def compute_mean(transform: Callable[[Array], Array]) -> Array:
        sums = (shares[rows] @ transform(storage.take(rows).dense_rows()) for rows in chunks)
        return np.asarray(sum(sums))

    means = compute_mean(lambda values: values)
    return compute_mean(lambda values: (values - means) ** 2)


def term_steps(model: LinearModel, spreads: Array) -> Array:
    """A usual change in each term: a number's standard deviation, and 1 for a level or a flag."""
    terms, steps = model.terms, spreads.copy()
    steps[1 + terms.n_numbers :] = 1.0
    if terms.encoding is not None and terms.polynomial is None:
        steps[1 + np.flatnonzero([c.kind == "flag" for c in terms.encoding.numbers])] = 1.0
    return steps


def leading_terms(model: LinearModel, spreads: Array, score: int | None = None) -> list[int]:
    """The terms, by how far their `spreads` move one score, or any. So a rare level comes late."""
    by_score = np.abs(model.raw_coef.reshape(len(spreads), -1))
    sizes = spreads * (by_score.max(axis=1) if score is None else by_score[:, score])
    return [int(term) for term in model.shown[np.argsort(-sizes[model.shown], kind="stable")]]


def leading_columns(sample: Sample, names: Sequence[str]) -> dict[str, float]:
    """The first few of `names`, by how far shuffling each moves the scores, with that distance."""
    if len(names) < 2:
        return dict.fromkeys(names, 1.0)
    few = sample.thinned(_SHUFFLED_ROWS)
    count = min(max(_CANDIDATE_VALUES // len(few.columns.kinds), 2), _MOST_CANDIDATES)
    order = np.random.default_rng(0).permutation(few.n_rows)

    def movement(name: str) -> float:
        shuffled = few.columns.with_values({name: few.columns.values(name)[order]})
        return float(np.abs(few.model.scores(shuffled.X) - few.scores).mean())

    candidates = _likeliest(sample, names)[:count] if len(names) > count else names
    return dict(sorted(((name, movement(name)) for name in candidates), key=lambda pair: -pair[1]))


def _likeliest(sample: Sample, names: Sequence[str]) -> list[str]:
    """A first guess, for when shuffling every column would take too long."""
    model, ranked = sample.model, list[str]()
    if isinstance(model, LinearModel):
        spreads = term_spreads(sample.thinned())
        ranked = [model.terms.names[term] for term in leading_terms(model, spreads)]
    elif isinstance(model, NetworkModel):
        ranked = list(model.importance or ())
    places = {name: place for place, name in enumerate(ranked)}
    return sorted(names, key=lambda name: places.get(name, len(places)))


def drawable(sample: Sample, names: Iterable[str]) -> list[str]:
    """Those that can be an axis: numbers and dates that vary. Any with only two values go last."""
    columns = sample.columns
    counts = {
        name: _few_values(columns.values(name)) for name in filter(columns.is_continuous, names)
    }
    return sorted((name for name in counts if counts[name] > 1), key=lambda name: -counts[name])


def axis_columns(sample: Sample, given: Sequence[str | int] | None, count: int) -> list[str]:
    """The `count` columns to draw along: those given, or else the weightiest."""
    columns = sample.columns
    if given is None:
        ranked = leading_columns(sample, list(filter(columns.is_continuous, columns.kinds)))
        names = sorted(drawable(sample, ranked)[:count], key=list(columns.kinds).index)
    else:
        is_single = isinstance(given, str) or not np.iterable(given)
        requested: Any = [given] if is_single else given
        names = list(dict.fromkeys(map(sample.resolve_column, requested)))
    for name in names:
        if not drawable(sample, [name]):
            raise InputError(f"An axis needs numbers or dates that vary, and {name!r} has none.")
    if len(names) != count:
        wanted = "one column" if count == 1 else "two different columns"
        raise InputError(f"This picture needs {wanted} of numbers or dates, and has {len(names)}.")
    return names


def _few_values(values: Array) -> int:
    """How many different ones there are, up to 3."""
    return min(len(np.unique(values[~np.isnan(values)])), 3)
