"""Pictures, reports and comparisons of rows that are in parts or on a device."""

import dask.array
import dask.dataframe
import numpy as np
import polars as pl
import pytest
from libraries import LIBRARIES, onto
from matplotlib.figure import Figure
from parted import sales
from scipy import sparse

import downslope as ds
from downslope.cli.main import run
from downslope.models import sampling


def marks(plot, *arguments):
    """Every point, line and word that a plot draws."""
    ax = Figure().add_subplot()
    plot(*arguments, ax=ax)
    places = [line.get_xydata() for line in ax.lines] + [c.get_offsets() for c in ax.collections]
    words = [ax.get_xlabel(), ax.get_ylabel(), *(text.get_text() for text in ax.texts)]
    return np.array(np.concatenate(places), dtype=float), words


def assert_same_marks(plot, model, held, whole):
    (places, words), expected = (marks(plot, model, *rows) for rows in (held, whole))
    assert words == expected[1]
    assert places == pytest.approx(expected[0], rel=1e-6, nan_ok=True)


def dask_frame(table):
    return dask.dataframe.from_pandas(table, npartitions=3)


@pytest.fixture(params=["query", "Dask", "cluster"])
def in_parts(request):
    if request.param == "cluster":
        request.getfixturevalue("on_cluster")
    return request.getfixturevalue("lazy_frame") if request.param == "query" else dask_frame


@pytest.fixture(scope="module")
def in_memory(tmp_path_factory):
    """A table, its model and its report."""
    table, path = sales(600).drop(columns="grade"), tmp_path_factory.mktemp("whole") / "r.html"
    model = ds.LinearRegressor(solver="descent").fit(table.drop(columns="sold"), "price", "weight")
    ds.report(model, table, "price", path, sample_weight="weight")
    return table, model, path.read_bytes()


def test_a_table_in_parts_is_drawn_as_it_is_in_memory(in_parts, in_memory, tmp_path):
    table, model, page = in_memory
    ds.report(model, in_parts(table), "price", tmp_path / "r.html", sample_weight="weight")
    assert (tmp_path / "r.html").read_bytes() == page

    X, y = table[["area", "age", "city"]], table["sold"]
    model = ds.LinearClassifier().fit(X, y)
    assert_same_marks(ds.plots.roc, model, (in_parts(X), y.to_numpy()), (X, y))
    found, expected = (ds.compare(model, rows, y, alpha=[0, 1]).table for rows in (in_parts(X), X))
    assert found["held_out_error"].to_list() == pytest.approx(list(expected["held_out_error"]))


@pytest.fixture(params=["Dask", "sparse Dask", *LIBRARIES])
def elsewhere(request, dask_array):
    def sparse_blocks(values):
        blocks = dask_array(values)
        return blocks if values.ndim == 1 else blocks.map_blocks(sparse.csr_matrix)

    usual = {"Dask": dask_array, "sparse Dask": sparse_blocks}
    return usual.get(request.param, lambda values: onto(request.param, values))


def test_arrays_held_elsewhere_are_drawn_as_numpys_are(elsewhere, rng, tmp_path):
    X, weights = rng.normal(size=(200, 2)), rng.uniform(1, 2, 200)
    y = X @ [2, -1] + rng.normal(size=200)
    model, held = ds.LinearRegressor(solver="descent").fit(X, y), (elsewhere(X), elsewhere(y))
    assert marks(ds.plots.residuals, model, X, held[1])[1][0] == "predicted y"
    for plot in ds.plots.fitted_line, ds.plots.loss_contours:
        assert_same_marks(plot, model, held, (X, y))
    found, expected = (
        ds.compare(ds.LinearRegressor(), *rows, degree=[1, 2]).table["held_out_error"]
        for rows in ((*held, elsewhere(weights)), (X, y, weights))
    )
    assert found.to_list() == pytest.approx(expected.to_list())

    classes = (y > 0).astype(np.int64)
    model, held = ds.LinearClassifier().fit(X, classes), (held[0], elsewhere(classes))
    for plot in ds.plots.decision_boundary, ds.plots.confusion_matrix:
        assert_same_marks(plot, model, held, (X, classes))
    ds.report(model, *held, tmp_path / "r.html", sample_weight=elsewhere(weights))
    accuracy = model.score(X, classes, weights)
    assert f"right {accuracy:.1%} of the time" in (tmp_path / "r.html").read_text("utf-8")


def test_a_loss_surface_sums_over_every_part(dask_array, rng):
    x, w, b = rng.normal(size=200), np.arange(20.0), np.arange(15.0)
    found = ds.loss_surface(ds.LinearRegressor("absolute"), dask_array(x), dask_array(x**2), w, b)
    errors = w[:, None, None] * x + b[:, None] - x**2
    assert found.values == pytest.approx(np.abs(errors).mean(axis=-1))


def test_only_a_sample_from_all_over_the_parts_is_gathered_and_it_says_so(monkeypatch, dask_array):
    monkeypatch.setattr(sampling, "MOST_VALUES", 99)
    x = np.arange(1000.0)
    model, held = (
        ds.LinearRegressor().fit(x[:, None], x),
        (dask_array(x[:, None]), dask_array(x**2)),
    )
    ax = ds.plots.predicted_against_actual(model, *held, ax=Figure().gca()).axes[0]
    predicted, actual = ax.collections[0].get_offsets().T
    assert ax.collections[0].get_label() == "100 of 1,000 rows"
    assert list(predicted.round() // 10) == list(range(100))
    assert list(actual) == pytest.approx(list(predicted**2))
    heading = ds.compare(model, *held, degree=[1, 2]).heading
    assert heading.endswith("RMSE on 20 other rows. They come from all over the 1,000.")


def test_no_rows_or_a_target_of_the_wrong_length_are_refused(rng, dask_array):
    X = rng.normal(size=(40, 1))
    model = ds.LinearRegressor().fit(X, X[:, 0])
    longer = dask.dataframe.from_dict({"y": np.ones(80)}, npartitions=4)["y"]
    for y in np.ones(39), longer:
        with pytest.raises(ds.InputError, match="X has"):
            marks(ds.plots.residuals, model, dask_array(X), y)
    with pytest.raises(ds.InputError, match="0 sample"):
        marks(ds.plots.residuals, model, dask_array(X)[:0], X[:0, 0])


def test_the_commands_report_on_files_that_are_streamed(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sampling, "MOST_VALUES", 199 * 4)
    table = pl.from_pandas(sales(600)).select("area", "city", "weight", "grade")
    for number, rows in enumerate(table.iter_slices(200)):
        rows.write_csv(f"{number}.csv")
    common = "*.csv", "--target", "grade", "--weight", "weight", "--report", "r.html"
    assert run(["fit", *common]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Read 600 rows" in page
    assert " of 600 rows, which may include" in page
    assert run(["compare", *common, "--vary", "degree=1,2"]) == 0
    assert "from all over the 600" in " ".join(capsys.readouterr().out.split())
