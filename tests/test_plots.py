"""What each picture draws, against an independent calculation."""

import datetime

import matplotlib
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse
from sklearn import metrics
from sklearn.linear_model import Lasso

import downslope as ds
from downslope.models.landscape import landscape
from downslope.models.training import Training
from downslope.views.plots import lettering
from downslope.views.plots.ticks import PlainNumbers

ODD_NAMES = ["cost $ per $", "_under", "<b>[red]&amp;", r"$\frac{$"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.fixture
def plane(rng):
    X = rng.normal([50, 0, 5], [10, 1, 0.1], (300, 3))
    return X, X @ [0.5, -2, 3] + 7 + rng.normal(size=300)


@pytest.fixture
def three_classes(rng):
    X = rng.normal(size=(400, 2))
    scores = X @ [[2, -1, -1], [0, 2, -2]] + rng.gumbel(size=(400, 3))
    return X, np.array(["a", "b", "c"])[scores.argmax(axis=1)]


def drawn(ax, label):
    (artist,) = (one for one in [*ax.lines, *ax.collections] if one.get_label().startswith(label))
    return np.asarray(artist.get_xydata() if artist in ax.lines else artist.get_offsets()).T


def names(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_line_and_band_are_those_of_least_squares(plane, ax):
    X, y = plane[0][:, :1], plane[1]
    model = ds.LinearRegressor().fit(X, y)
    assert ds.plots.fitted_line(model, X, y, level=0.8, ax=ax) is ax.figure
    x, line = drawn(ax, "fit")
    expected = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(x))
    assert line == pytest.approx(expected.predicted_mean)
    assert drawn(ax, "300 rows") == pytest.approx(np.array([X[:, 0], y]))
    edge = np.unique(ax.collections[-1].get_paths()[0].vertices[:, 1])
    assert edge == pytest.approx(np.unique(expected.conf_int(obs=True, alpha=0.2)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pl.DataFrame])
def test_points_are_moved_to_typical_values_of_the_other_columns(form, plane, ax):
    X, y = plane
    model = ds.LinearRegressor().fit(form(X), y)
    ds.plots.fitted_line(model, form(X), y, ax=ax)
    x, heights = drawn(ax, "300 rows")
    assert x == pytest.approx(X[:, 0])
    expected = y - (X[:, 1:] - np.median(X[:, 1:], axis=0)) @ model.coef_[1:]
    assert heights == pytest.approx(expected, abs=0.05)


def test_a_derived_column_and_a_logged_target_follow_the_axis(rng, ax):
    side = rng.uniform(1, 3, 100)
    frame = pl.DataFrame({"side": side, "price": np.exp(side**2 / 4)})
    model = ds.LinearRegressor(derive={"area": "side * side"}, log_target=True).fit(frame, "price")
    ds.plots.fitted_line(model, frame, "price", ax=ax)
    x, curve = drawn(ax, "fit")
    assert curve == pytest.approx(np.exp(x**2 / 4))


def test_dates_are_drawn_as_dates(ax):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(40 * step) for step in range(30)]
    frame = pl.DataFrame({"day": days, "sales": np.arange(30.0)})
    ds.plots.fitted_line(ds.LinearRegressor().fit(frame, "sales"), frame, "sales", ax=ax)
    ax.figure.draw_without_rendering()
    assert "2022" in names(ax.xaxis)


def test_residuals_and_predictions(plane):
    X, y = plane
    model, (left, right) = ds.LinearRegressor().fit(X, y), Figure().subplots(1, 2)
    expected = sm.OLS(y, sm.add_constant(X)).fit()
    ds.plots.residuals(model, X, y, ax=left)
    ds.plots.predicted_against_actual(model, X, y, ax=right)
    assert drawn(left, "300") == pytest.approx(np.array([expected.fittedvalues, expected.resid]))
    assert drawn(right, "300") == pytest.approx(np.array([expected.fittedvalues, y]))


def test_many_rows_are_sampled_and_the_local_mean_shows_a_missed_bend(rng, ax):
    x = rng.uniform(0, 1, (80_000, 1))
    ds.plots.residuals(ds.LinearRegressor().fit(x, x[:, 0] ** 2), x, x[:, 0] ** 2, ax=ax)
    assert drawn(ax, "2,000 of 80,000 rows").shape == (2, 2000)
    predicted, mean = drawn(ax, "local mean")  # The best line is x - 1/6.
    assert mean == pytest.approx((predicted + 1 / 6) ** 2 - predicted, abs=0.005)


@pytest.mark.parametrize("per_deviation", [False, True])
def test_coefficients_and_their_intervals(per_deviation, plane, ax):
    X, y = plane
    ds.plots.coefficients(ds.LinearRegressor().fit(X, y), X if per_deviation else None, ax=ax)
    fit, steps = sm.OLS(y, sm.add_constant(X)).fit(), X.std(axis=0) ** per_deviation
    order = np.argsort(-np.abs(fit.params[1:] * steps))
    assert names(ax.yaxis) == [f"x{column}" for column in order]
    assert drawn(ax, "estimate")[0] == pytest.approx((fit.params[1:] * steps)[order])
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert ends == pytest.approx((fit.conf_int()[1:] * steps[:, None])[order])


def test_only_the_largest_of_many_terms_are_drawn(rng, ax):
    X = sparse.random_array((400, 1200), density=0.01, rng=rng, format="csr")
    model = ds.LinearRegressor(alpha=1.0).fit(X, rng.normal(size=400))
    ds.plots.coefficients(model, X, ax=ax)
    largest = np.argsort(-np.abs(model.coef_) * X.toarray().std(axis=0))[:15]
    assert names(ax.yaxis) == [f"x{column}" for column in largest]
    assert ax.get_ylabel() == "the leading 15 of 1,200 terms"


def test_a_rare_level_gives_way_to_terms_that_move_more_predictions(rng, ax):
    frame = pl.DataFrame(rng.normal(size=(400, 15))).with_columns(
        city=pl.Series(["Lyon"] * 399 + ["Nice"])
    )
    y = frame[:, :15].to_numpy().sum(axis=1) + 5 * (frame["city"] == "Nice").to_numpy()
    ds.plots.coefficients(ds.LinearRegressor().fit(frame, y), frame, ax=ax)
    assert sorted(names(ax.yaxis)) == sorted(frame.columns[:15])


def test_typical_levels_are_ones_that_occur_together(rng, ax):
    kinds = np.repeat(["ax", "ay", "bz", "cz"], [35, 25, 20, 20])  # No row has both a and z.
    columns = {name: [kind[at] for kind in kinds] for at, name in enumerate(["first", "second"])}
    frame = pl.DataFrame({"x": rng.normal(size=100), **columns})
    model = ds.LinearRegressor(alpha=0.01).fit(frame, np.arange(100.0))
    ds.plots.fitted_line(model, frame, np.arange(100.0), ax=ax)
    x, line = drawn(ax, "fit")
    assert line == pytest.approx(model.predict(pl.DataFrame({"x": x, "first": "a", "second": "x"})))


def test_a_classs_local_share_shows_a_bend_that_the_curve_misses(rng, ax):
    X = rng.uniform(-1, 1, (2000, 1))
    y = rng.random(2000) < X[:, 0] ** 2
    ds.plots.fitted_line(ds.LinearClassifier().fit(X, y), X, y, ax=ax)
    x, share = drawn(ax, "local share")
    assert share == pytest.approx(x**2, abs=0.1)


def test_the_penalty_path_and_its_cross_validation(plane):
    X, y = plane
    model, (left, right) = ds.LinearRegressor(alpha="cv", l1_ratio=1), Figure().subplots(1, 2)
    ds.plots.penalty_path(model.fit(X, y), X, y, ax=left)
    ds.plots.cross_validation(model, ax=right)
    alphas, path = drawn(left, "x1")
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = [Lasso(alpha, tol=1e-10).fit(scaled, y).coef_[1] for alpha in alphas[::20]]
    assert path[::20] == pytest.approx(expected, abs=1e-4)
    alphas, losses = drawn(right, "mean of 5 folds")
    assert drawn(left, "chosen")[0, 0] == drawn(right, "chosen")[0, 0] == alphas[losses.argmin()]


def test_descent_is_drawn_from_its_start_as_the_textbook_steps(rng, tmp_path):
    x = rng.uniform(0, 2, 50)
    X, y, steps = x[:, None], 3 * x + 1 + rng.normal(size=50), [np.zeros(2)]
    terms = np.column_stack([x, np.ones(50)])
    for _ in range(20):
        steps.append(steps[-1] - 0.05 * terms.T @ (terms @ steps[-1] - y) / 50)
    with pytest.warns(ds.FitWarning):
        model = ds.LinearRegressor(learning_rate=0.05, scale=None, max_epochs=20).fit(X, y)
    model.save(tmp_path / "m")
    model, (contours, lines, curve) = ds.load(tmp_path / "m"), Figure().subplots(1, 3)
    ds.plots.loss_contours(model, X, y, ax=contours)
    ds.plots.epoch_lines(model, X, y, ax=lines)
    ds.plots.learning_curve(model, ax=curve)

    assert pytest.approx(np.array(steps)) == drawn(contours, "descent").T
    assert drawn(contours, "optimum")[:, 0] == pytest.approx(np.polyfit(x, y, 1))
    assert len(lines.lines) > 4
    for line in lines.lines:
        at_epoch = steps[int(line.get_label().removeprefix("epoch "))]
        assert line.get_ydata() == pytest.approx(np.polyval(at_epoch, line.get_xdata()))
    losses = [np.mean((terms @ step - y) ** 2) / 2 for step in steps]
    assert pytest.approx(np.array([range(21), losses])) == curve.lines[0].get_xydata().T


@pytest.mark.parametrize("pair", [(1, 0), (1, 3)])
def test_contours_are_the_penalised_weighted_objective(pair, plane, rng):
    X, y = plane
    weights = rng.uniform(0.5, 2, len(y))
    model = ds.LinearRegressor("absolute", alpha=0.1, scale=None).fit(X, y, weights)
    data = Training.prepare(model._settings(), X, y, weights)
    found = landscape(model._fitted(), data, pair, 0, is_square=False)
    for row, column in (0, 0), (10, 50), (30, 30):
        point = np.r_[model.intercept_, model.coef_]
        point[list(pair)] = found.x[column], found.y[row]
        if 0 not in pair:
            point[0] -= np.average(X, axis=0, weights=weights) @ (point[1:] - model.coef_)
        loss = np.average(np.abs(point[0] + X @ point[1:] - y), weights=weights)
        assert found.values[row, column] == pytest.approx(loss + 0.05 * point[1:] @ point[1:])


def test_contours_of_one_class_among_three(three_classes, ax):
    model = ds.LinearClassifier(solver="descent").fit(*three_classes)
    ds.plots.loss_contours(model, *three_classes, ["intercept", "x1"], of_class="b", ax=ax)
    assert drawn(ax, "descent")[:, -1] == pytest.approx(
        [model.intercept_[1], model.coef_[1, 1]], abs=1e-3
    )
    lowest = metrics.log_loss(three_classes[1], model.predict_proba(three_classes[0]))
    assert ax.collections[0].levels[0] == pytest.approx(lowest)


def test_a_brute_force_surface_marks_a_best_point_on_its_edge(ax):
    surface = ds.loss_surface(ds.LinearRegressor(), [1, 2], [3, 5], w=[3, 1, 2], b=[-1, 0, 1])
    surface.plot(ax=ax)
    assert drawn(ax, "best on the grid, at its edge")[:, 0].tolist() == [2, 1]


def test_the_boundary_lies_where_two_classes_tie(three_classes, ax):
    model = ds.LinearClassifier().fit(*three_classes)
    ds.plots.decision_boundary(model, *three_classes, ax=ax)
    borders = [one for one in ax.collections if getattr(one, "filled", None) is False]
    points = np.concatenate([border.get_paths()[0].vertices for border in borders])
    scores = np.sort(points @ model.coef_.T + model.intercept_)
    assert len(borders) == 3
    assert scores[:, -1] == pytest.approx(scores[:, -2], abs=0.1)
    assert pytest.approx(three_classes[0][three_classes[1] == "b"]) == drawn(ax, "b").T


def test_confusions_and_roc_count_the_weights(three_classes, rng):
    X, y = three_classes
    model, weights = ds.LinearClassifier().fit(X, y), rng.integers(0, 3, len(y))
    left, right = Figure().subplots(1, 2)
    ds.plots.confusion_matrix(model, X, y, sample_weight=weights, ax=left)
    ds.plots.roc(model, X, y, sample_weight=weights, ax=right)
    counts = metrics.confusion_matrix(y, model.predict(X), sample_weight=weights)
    assert [int(text.get_text().split()[0]) for text in left.texts] == counts.ravel().tolist()
    truth = y == "c", model.predict_proba(X)[:, 2]
    *curve, _ = metrics.roc_curve(*truth, sample_weight=weights, drop_intermediate=False)
    label = f"c: AUC {metrics.roc_auc_score(*truth, sample_weight=weights):.3f}"
    assert drawn(right, label) == pytest.approx(np.array(curve))


def test_the_rarest_of_many_classes_are_pooled(rng, ax):
    y = np.repeat(np.arange(40), 5 + 5 * (np.arange(40) >= 11))
    X = rng.normal(y, 1)[:, None]
    ds.plots.confusion_matrix(ds.LinearClassifier(alpha=0.01).fit(X, y), X, y, ax=ax)
    assert names(ax.yaxis) == [*map(str, range(11, 40)), "(11 others)"]
    assert np.asarray(ax.collections[0].get_array()).sum(axis=1) == pytest.approx(1)


def test_calibration_shows_overconfidence(rng, ax):
    X = rng.normal(size=(60_000, 1))
    sharp, blunt = (rng.logistic(size=len(X)) < slope * X[:, 0] for slope in (2, 1))
    ds.plots.calibration(ds.LinearClassifier().fit(X, sharp), X, blunt, ax=ax)
    predicted, seen = drawn(ax, "True")
    assert seen == pytest.approx(1 / (1 + np.sqrt(1 / predicted - 1)), abs=0.03)


def test_a_columns_effect_in_a_network_is_its_partial_dependence(rng):
    x, city = rng.uniform(-2, 2, 150), rng.choice(["Lyon", "Nice"], 150)
    frame = pl.DataFrame({"x": x, "city": city, "y": x**2 + (city == "Nice")})
    model, axes = ds.MLPRegressor().fit(frame, "y"), Figure().subplots(1, 3)
    ds.plots.column_effect(model, frame, ax=axes[0])
    ds.plots.column_effect(model, frame, "city", ax=axes[1])
    ds.plots.importance(model, ax=axes[2])

    def mean_with(**values):
        return model.predict(frame.with_columns(**values)).mean()

    grid, effect = drawn(axes[0], "mean")
    assert effect[::10] == pytest.approx([mean_with(x=value) for value in grid[::10]], rel=1e-5)
    by_city = [mean_with(city=pl.lit(name)) for name in names(axes[1].yaxis)]
    assert drawn(axes[1], "mean")[0] == pytest.approx(by_city, rel=1e-5)
    widths = [bar.get_width() for bar in axes[2].patches]
    assert widths == model.summary().importance["importance"].to_list()


def test_activations_and_their_derivatives():
    values, slopes = Figure().subplots(1, 2)
    ds.plots.activations("tanh", ds.activations.LeakyReLU(0.2), ax=(values, slopes))
    z, height = drawn(values, "tanh")
    assert height == pytest.approx(np.tanh(z))
    assert drawn(slopes, "tanh")[1] == pytest.approx(np.cosh(z) ** -2)
    kinked = np.where(z == z[z > 0][0], np.nan, np.where(z > 0, 1, 0.2))  # No line over the jump.
    assert drawn(slopes, "LeakyReLU(slope=0.2)")[1] == pytest.approx(kinked, nan_ok=True)


@pytest.mark.parametrize("name", [*ODD_NAMES, "房价"])
def test_names_are_drawn_as_typed(name, rng):
    if name == "房价" and not lettering._families_with(frozenset(name)):
        pytest.skip("no font with Chinese characters is installed")
    frame = pl.DataFrame({name: rng.normal(size=60), "x": rng.normal(size=60)})
    labels = np.where(frame[name] + rng.normal(size=60) > 0, name, "other")
    model, figure = ds.LinearClassifier().fit(frame, labels), Figure((9, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    ds.plots.decision_boundary(model, frame, labels, ax=left)
    ds.plots.coefficients(model, ax=right)
    figure.draw_without_rendering()  # A missing glyph would warn, and bad mathematics would raise.
    texts = [text for text in figure.findobj(Text) if text.get_text() == name]
    texts = [text for text in texts if text.get_visible()]
    assert len(texts) == 3  # An axis, a legend and a tick.
    assert not any(text.get_parse_math() for text in texts)


def test_long_names_do_not_overlap(rng):
    columns = {f"{at} {'a very long name ' * 9}{at}": rng.normal(size=50) for at in range(15)}
    model = ds.LinearRegressor().fit(pl.DataFrame(columns), rng.normal(size=50))
    for figure in ds.plots.coefficients(model), ds.plots.coefficients(model, ax=Figure().gca()):
        figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * 15
        pyplot.close(figure)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("ocean_proximity[NEAR OCEAN]", ["ocean_proximity", "[NEAR OCEAN]"]),
        ("median_house_value_in_dollars", ["median_house_", "value_in_dollars"]),
        ("建物移轉總面積平方公尺含車位", ["建物移轉總面積", "平方公尺含車位"]),
        (
            "one " + "more " * 9999 + "last",
            ["one more more more", "more more more more", "…more more more last"],
        ),
    ],
    ids=["level", "underscores", "Chinese", "endless"],
)
def test_long_names_break_where_a_reader_would_break_them(text, lines):
    assert lettering.fitted(text, 20).split("\n") == lines


@pytest.mark.parametrize(
    ("ticks", "labels"),
    [
        ([0, 250_000, 1e6], ["0", "250k", "1M"]),
        ([1.7e9, 1.7e9 + 100], ["1,700,000,000", "1,700,000,100"]),
        ([5e-9, 1.5e-8], ["5e\N{MINUS SIGN}9", "1.5e\N{MINUS SIGN}8"]),
        ([1e-17, 0.1 + 0.2], ["0", "0.3"]),
    ],
)
def test_ticks_are_written_in_full(ticks, labels):
    assert PlainNumbers().format_ticks(ticks) == labels


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m, X, y: ds.plots.roc(m, X, y), "for a classifier"),
        (lambda m, X, y: ds.plots.epoch_lines(m, X, y), "solver='descent'"),
        (lambda m, X, y: ds.plots.cross_validation(m), "alpha='cv'"),
        (lambda m, X, y: ds.plots.importance(m), "needs a network"),
        (lambda m, X, y: ds.plots.fitted_line(m, X, y, "x11"), "Did you mean 'x1'"),
        (lambda m, X, y: ds.plots.fitted_line(m, X, y, 3), "from 0 to 2"),
        (lambda m, X, y: ds.plots.fitted_line(m, X, y, level=90), "between 0 and 1"),
        (lambda m, X, y: ds.plots.residuals(m, X, y[1:]), "300 rows but y has 299"),
        (lambda m, X, y: ds.plots.residuals(m, X[:, 1:], y), "expecting 3"),
        (lambda m, X, y: ds.plots.residuals(m, X, None), "needs the target"),
        (lambda m, X, y: ds.plots.residuals(m, X, y, ax="left"), "Matplotlib Axes"),
        (lambda m, X, y: ds.plots.residuals(Lasso(), X, y), "not a Lasso"),
        (lambda m, X, y: ds.plots.loss_contours(m, X, y, ["x0", "x0"]), "two different"),
        (lambda m, X, y: ds.plots.loss_contours(m, X, y, ["x0", "w"]), "no parameter 'w'"),
        (lambda m, X, y: ds.plots.activations("rellu"), "Did you mean 'relu'"),
    ],
)
def test_bad_requests_name_their_cause_and_leave_no_figure(call, cause, plane):
    open_before = pyplot.get_fignums()
    with pytest.raises(ds.InputError, match=cause):
        call(ds.LinearRegressor().fit(*plane), *plane)
    assert pyplot.get_fignums() == open_before


def test_matplotlibs_settings_are_left_alone(plane, tmp_path):
    model = ds.LinearRegressor().fit(*plane)
    with matplotlib.rc_context({"svg.fonttype": "path", "font.size": 31}):
        before = matplotlib.rcParams.copy()
        ds.plots.residuals(model, *plane, ax=Figure().gca())
        ds.report(model, *plane, tmp_path / "own.html")
        assert dict.__eq__(matplotlib.rcParams, before)
    ds.report(model, *plane, tmp_path / "usual.html")
    assert (tmp_path / "own.html").read_bytes() == (tmp_path / "usual.html").read_bytes()
