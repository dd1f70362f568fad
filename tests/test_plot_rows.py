"""A plotted statistic is that of the rows given, or its label says that it is of a sample."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.linear_model import Ridge

import downslope as ds
from downslope.models import sampling
from downslope.views.plots import effects, influence


def draw(plot, *arguments, **options):
    plot(*arguments, ax=(ax := Figure().gca()), **options)
    return ax


def get_points(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line.get_xydata()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, dask.array.asarray])
def test_the_optimum_is_that_of_other_weighted_rows(form, rng):
    X, weights = rng.normal(size=(80, 2)), rng.uniform(0.1, 2, 80)
    model = ds.LinearRegressor(alpha=0.2, scale=None).fit(form(X), X @ [1, 2])
    y = X @ [-3, 1] + rng.normal(size=80)
    ax = draw(ds.plots.loss_contours, model, form(X), y, sample_weight=weights)
    expected = Ridge(0.2 * weights.sum()).fit(X, y, weights).coef_
    assert get_points(ax, "optimum")[0] == pytest.approx(expected)


def test_the_optimum_and_the_contours_use_every_row(rng):
    X = rng.normal(size=(60_000, 2))
    y = rng.logistic(size=len(X)) < X @ [1, -1] - 5
    ax = draw(ds.plots.loss_contours, ds.LinearClassifier().fit(X[:5000], y[:5000]), X, y)
    expected = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    assert get_points(ax, "optimum")[0] == pytest.approx(expected.params[1:], rel=1e-3)
    assert ax.collections[0].levels[0] == pytest.approx(-expected.llf / len(X), rel=1e-5)


def test_the_optimum_keeps_the_reference_level_and_omits_unseen_levels(rng):
    table = pd.DataFrame({"x": rng.normal(size=90), "town": np.resize(list("abc"), 90)})
    counts = rng.poisson(3, 90)
    model = ds.LinearRegressor("poisson").fit(table, np.where(table["town"] == "a", 0, counts))
    assert "town[b]" not in model.terms_
    table = table.assign(y=counts, town=np.resize(list("abcd"), 90))
    ax = draw(ds.plots.loss_contours, model, table, "y", ["town[a]", "town[c]"])
    fit = smf.poisson("y ~ x + C(town, Treatment('b'))", table[table["town"] != "d"]).fit(disp=0)
    actual = get_points(ax, "optimum (68 of 90 rows)")[0]
    assert actual == pytest.approx(fit.params.to_numpy()[1:3], abs=1e-3)


def test_separable_rows_have_no_optimum(rng):
    X = rng.normal(size=(100, 2))
    model = ds.LinearClassifier().fit(X, X[:, 0] > rng.normal(size=100))
    ax = draw(ds.plots.loss_contours, model, X, X[:, 0] > 0)
    assert get_points(ax, "fitted model, no optimum") == pytest.approx(model.coef_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_partial_dependence_averages_every_row(form, rng):
    X = rng.normal(size=(60_000, 2))
    rows = form(X.copy())
    model = ds.LinearRegressor("poisson").fit(rows, rng.poisson(np.exp(X @ [0.5, 2])))
    grid, actual = get_points(draw(ds.plots.column_effect, model, rows, 0), "mean of the rows").T
    other_factor = np.exp(model.intercept_ + model.coef_[1] * X[:, 1]).mean()
    assert actual == pytest.approx(other_factor * np.exp(model.coef_[0] * grid))
    assert (rows.toarray() if sparse.issparse(rows) else np.asarray(rows)).tobytes() == X.tobytes()


def test_coefficients_are_scaled_by_the_deviation_of_every_row(rng, monkeypatch):
    monkeypatch.setattr(influence, "_MEASURED_VALUES", 10_000)
    x = rng.lognormal(size=60_000)
    model = ds.LinearRegressor(degree=2).fit(x[:, None], x + x**2)
    ax = draw(ds.plots.coefficients, model, x[:, None])
    assert ax.lines[1].get_xdata() == pytest.approx([np.std(x**2), np.std(x)])


def test_statistics_of_a_sample_are_labelled(rng, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_VALUES", 2 * 199)
    X = rng.normal(size=(500, 2))
    y, chunks = X[:, 0] > rng.normal(size=500), dask.array.from_array(X, chunks=(250, 2))
    model, plots = ds.LinearClassifier().fit(X, y), ds.plots
    calls = [(plot, chunks) for plot in (plots.column_effect, plots.coefficients)]
    calls += [(plot, chunks, y) for plot in (plots.roc, plots.calibration, plots.loss_contours)]
    calls += [(plot, chunks, y) for plot in (plots.decision_boundary, plots.fitted_line)]
    for plot, *arguments in calls:
        ax = draw(plot, model, *arguments)
        labels = [ax.get_xlabel(), ax.get_ylabel(), *(line.get_label() for line in ax.lines)]
        assert "(200 of 500 rows)" in " ".join(" ".join(labels).split()), plot.__name__
    ax = ds.compare(model, chunks, y, alpha=[0, 1]).plot(Figure().gca())
    assert "(200 of 500 rows)" in " ".join(ax.axes[0].get_xlabel().split())
    monkeypatch.setattr(effects, "_MAX_ROWS", 50)
    assert "(50 of 500 rows)" in " ".join(draw(plots.column_effect, model, X).get_ylabel().split())
