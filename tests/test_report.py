import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import downslope as ds
from downslope.cli.main import run

TARGET = "价格 $k$ median_value"
COLUMN = "</script><img src=x onerror=alert(1)>"
LEVEL = "_北京 & [red]"
LONG = "a_very_long_name_" * 8


@pytest.fixture
def sales(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    size, other, city = rng.uniform(1, 9, 400), rng.normal(size=400), rng.choice(["A", LEVEL], 400)
    price = 3 * size + 4 * (city == LEVEL) + other + 20 + rng.normal(size=400)
    frame = pl.DataFrame({COLUMN: size, "city": city, LONG: other, TARGET: price})
    frame[3, COLUMN] = None
    frame.write_csv("sales.csv")
    return frame


def text_of(path):
    page = Path(path).read_text(encoding="utf-8")
    page = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_the_page_gives_the_verdict_first_and_the_figures_that_were_printed(sales, capsys):
    assert run(["fit", "sales.csv", "--target", TARGET, "--report", "r.html"]) == 0
    printed, text = capsys.readouterr().out, text_of("r.html")
    own, guessing = re.search(r"RMSE +(\S+) +(\S+)", printed).groups()
    order = [
        f"predictions of {TARGET} are typically off by {float(own):.3g}",
        "Read 400 rows from sales.csv",
        f"Gaps were filled from the rest of their rows: 1 in '{COLUMN}'",
        " ".join(re.search(r"^city\[.*", printed, re.M).group().split()),
        f"RMSE {own} {guessing}",
        "Findings",
        "Converged: at the optimum",
    ]
    places = list(map(text.index, order))
    assert places == sorted(places)


def test_the_fits_figures_come_from_the_model_and_the_errors_from_the_rows_given(sales):
    ds.LinearRegressor().fit(sales[:300], TARGET).save("m")
    model, new = ds.load("m"), sales[300:].with_columns(weight=pl.int_range(100) % 3)
    ds.report(model, new, TARGET, "r.html", sample_weight="weight")
    error = np.average((model.predict(new) - new[TARGET].to_numpy()) ** 2, weights=new["weight"])
    for part in "rows fitted 300", "On the 66 rows given", f"RMSE {error**0.5:.4g}":
        assert part in text_of("r.html")


def test_an_unfinished_descent_is_not_credited_with_the_exact_fits_error(sales):
    flags = "--learning-rate", "1e-6", "--max-epochs", "3", "--report", "r.html"
    assert run(["fit", "sales.csv", "--target", TARGET, *flags]) == 1
    text = text_of("r.html")
    assert text.index("Not converged") < text.index("What was read")
    assert f"typically off by {sales[TARGET].std(ddof=0):.3g}," in text


def test_the_page_names_the_epoch_that_was_kept_if_it_is_not_the_last(sales):
    rows = sales.select(COLUMN, TARGET).drop_nulls()
    model = ds.LinearRegressor(optimizer="momentum").fit(rows, TARGET)
    ds.report(model, rows, TARGET, "r.html")
    assert (best := 1 + model.history_.loss.argmin()) < model.n_iter_
    assert f"The model is that of epoch {best}," in text_of("r.html")


def test_a_useless_model_and_findings_are_not_called_sound(sales, rng):
    noise = rng.normal(size=400)
    ds.report(ds.LinearRegressor().fit(sales, noise), sales, noise, "r.html")
    assert "No better than guessing" in text_of("r.html")
    leaky = sales.with_columns(copy=pl.col(TARGET) * 2)
    model = ds.LinearRegressor().fit(leaky, TARGET)
    ds.report(model, leaky, TARGET, "r.html")
    assert "worth a look" in text_of("r.html")
    assert model.summary().findings[0] in text_of("r.html")


def awkward(name, rng):
    X = rng.normal(size=(300, 2))
    y, wide = (
        X[:, 0] + rng.normal(size=300),
        sparse.random_array((300, 5000), density=0.01, rng=rng),
    )
    return {
        "three rows": (ds.LinearRegressor(), X[:3, :1], y[:3]),
        "constant": (ds.LinearRegressor(solver="descent"), np.ones((300, 1)), np.ones(300)),
        "categories": (
            ds.LinearRegressor(solver="descent"),
            pl.DataFrame({"c": list("abc") * 100}),
            y,
        ),
        "sparse": (ds.LinearClassifier(alpha=0.1), wide, y > 0),
        "100 classes": (ds.LinearClassifier(alpha=0.1), X, np.arange(300) % 100),
        "hinge": (ds.LinearClassifier("hinge"), X[:, :1], y > 0),
        "logged": (ds.LinearRegressor(degree=3, log_target=True, solver="descent"), X, np.exp(y)),
        "counts": (ds.LinearRegressor("poisson"), X, rng.poisson(np.exp(X[:, 0]))),
        "quantile": (ds.LinearRegressor("quantile", quantile=0.9), X, y),
    }[name]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("three rows", "The fit along x0"),
        ("constant", "Constant, and so given no effect"),
        ("categories", "The way down"),
        ("sparse", "the leading 15 of 5,000 terms"),
        ("100 classes", "(71 others)"),
        ("hinge", "Choosing the penalty"),
        ("logged", "log(y) ="),
        ("counts", "predictions of y are typically off by"),
        ("quantile", "pinball loss"),
    ],
)
def test_awkward_fits_have_reports(name, expected, rng, tmp_path):
    model, X, y = awkward(name, rng)
    ds.report(model.fit(X, y), X, y, tmp_path / "r.html")
    assert expected in text_of(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 1_000_000


def test_a_report_never_replaces_another_file_of_the_command(sales, capsys):
    fit = ["fit", "sales.csv", "--target", TARGET]
    for flags in ["sales.csv"], ["m", "--out", "m"], ["h", "--history", "h"], ["no/r.html"]:
        assert run([*fit, "--report", *flags]) == 2
    assert [path.name for path in Path().iterdir()] == ["sales.csv"]


def test_bad_rows_leave_the_old_report_whole(sales):
    Path("r.html").write_text("old")
    with pytest.raises(ds.InputError, match="no column 'city'"):
        ds.report(ds.LinearRegressor().fit(sales, TARGET), sales.drop("city"), TARGET, "r.html")
    assert Path("r.html").read_text() == "old"


def test_a_file_serves_as_the_rows_and_a_commands_model_is_measured_on_them(sales):
    assert run(["fit", "sales.csv", "--target", TARGET, "--out", "m"]) == 0
    ds.report(ds.load("m"), "sales.csv", TARGET, "r.html")
    assert "On the 400 rows given" in text_of("r.html")


def test_a_few_classes_stand_side_by_side(sales):
    labels = np.array(["low", "middle", "top"])[np.digitize(sales[TARGET], [33, 40])]
    model = ds.LinearClassifier(alpha=0.1).fit(sales[:, :2], labels)
    ds.report(model, sales[:, :2], labels, "r.html")
    intercepts = " ".join(f"{value:.4g}" for value in model.intercept_)
    assert f"term low middle top intercept {intercepts}" in text_of("r.html")


def test_only_a_report_loads_matplotlib_and_never_pyplot(sales):
    code = f"""if True:
        import sys
        from downslope.cli.main import run
        common = ["sales.csv", "--target", {TARGET!a}]
        assert run(["fit", *common]) == run(["compare", *common, "--vary", "degree=1,2"]) == 0
        assert not {{"matplotlib", "jinja2"}} & set(sys.modules)
        assert run(["fit", *common, "--report", "r.html"]) == 0
        assert not {{"matplotlib.pyplot", "sklearn"}} & set(sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.DEVNULL).returncode == 0


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed; .ci/run installs it")
    with playwright.sync_playwright() as driver:
        yield (launched := driver.chromium.launch(executable_path=program))
        launched.close()


@pytest.fixture
def opened(browser):
    """Opens a report, and afterwards checks that it logged nothing and fetched nothing."""
    page, events = browser.new_page(), []
    for kind in "console", "pageerror", "dialog":
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda asked: asked.is_navigation_request() or events.append(asked.url))

    def open_report(model, X, y):
        ds.report(model.fit(X, y), X, y, "r.html")
        page.goto(Path("r.html").resolve().as_uri())
        return page

    yield open_report
    page.close()
    assert [event for event in events if not event.startswith("data:")] == []


def value_at(page, name, side, place):
    """Read a place on the screen off the axis of the picture that holds the element `name`."""
    ticks = page.evaluate(
        """([name, side]) => {
            const svg = document.getElementById(name).closest("svg");
            const [labels, marks] = [[], []];
            const anchor = side === "x" ? "middle" : "end";
            for (const text of svg.querySelectorAll("text")) {
                const mark = text.parentNode.parentNode.querySelector(":scope > g > g > use");
                if (!mark || text.style.textAnchor !== anchor) continue;
                const box = mark.getBoundingClientRect();
                labels.push(Number(text.textContent.replace("\\u2212", "-")));
                marks.push(side === "x" ? box.x + box.width / 2 : box.y + box.height / 2);
            }
            return [marks, labels];
        }""",
        [name, side],
    )
    return np.polyval(np.polyfit(*ticks, 1), place)


def box_of(page, name):
    return page.evaluate(
        "name => document.getElementById(name).getBoundingClientRect().toJSON()", name
    )


def test_the_slider_moves_the_line_and_the_point_together(sales, opened):
    rows = sales.select(COLUMN, TARGET).drop_nulls()
    model = ds.LinearRegressor(learning_rate=0.9, scale="minmax", tol=1e-3)
    page = opened(model, rows, TARGET)
    for epoch in 4, 20:
        page.fill("#epoch", str(epoch))
        slope, intercept = model.history_.coef[epoch - 1, 0], model.history_.intercept[epoch - 1]
        readings = page.locator("#readout dd").all_inner_texts()
        assert readings[0] == f"{epoch} of {model.n_iter_}"
        expected = [model.history_.loss[epoch - 1], slope, intercept]
        assert list(map(float, readings[1:])) == pytest.approx(expected, rel=1e-4)

        dot, line = box_of(page, "moving-parameters"), box_of(page, "moving-line")
        centre = {"x": dot["x"] + dot["width"] / 2, "y": dot["y"] + dot["height"] / 2}
        read = [value_at(page, "moving-parameters", *pair) for pair in centre.items()]
        assert read == pytest.approx([slope, intercept], abs=0.05)
        ends = value_at(page, "moving-line", "y", [line["bottom"], line["top"]])
        sizes = np.array([rows[COLUMN].min(), rows[COLUMN].max()])
        assert ends == pytest.approx(intercept + slope * sizes, abs=0.1)


def test_play_runs_from_the_start_to_the_end_and_can_be_paused(sales, opened):
    model = ds.LinearRegressor(optimizer="momentum")
    page = opened(model, sales, TARGET)
    page.clock.install()
    page.clock.pause_at("2100-01-01")
    page.click("#play")
    page.clock.run_for(1000)
    page.click("#play")
    paused_at = int(page.input_value("#epoch"))
    page.clock.run_for(1000)
    assert 0 < paused_at == int(page.input_value("#epoch")) < model.n_iter_ / 2
    page.click("#play")
    page.clock.run_for(10_000)
    assert page.inner_text("#readout dd") == f"{model.n_iter_} of {model.n_iter_}"
    assert page.inner_text("#play") == "Play"


def test_a_long_table_opens_to_show_every_term(sales, opened, rng):
    page = opened(ds.LinearRegressor(), rng.normal(size=(400, 70)), sales[TARGET])
    last = page.get_by_role("cell", name="x69", include_hidden=True)
    assert last.is_hidden()
    page.click("text=51 more rows")
    assert last.is_visible()


CUT_OFF = """() => {
    const width = document.documentElement.clientWidth;
    const outside = (box, frame) => box.left < frame.left - 2 || box.right > frame.right + 2
        || box.top < frame.top - 2 || box.bottom > frame.bottom + 2;
    const texts = [...document.querySelectorAll("svg text")].filter((text) =>
        outside(text.getBoundingClientRect(), text.closest("svg").getBoundingClientRect()));
    const wide = [...document.querySelectorAll("html, .scroller")].filter(
        (part) => part.scrollWidth > Math.min(part.clientWidth, width));
    const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    const crossed = [...document.querySelectorAll("svg")].flatMap((svg) => {
        const own = [...svg.querySelectorAll("text")];
        const boxes = own.map((text) => text.getBoundingClientRect());
        return own.filter((text, at) => boxes.some((box, other) =>
            own[other].parentNode !== text.parentNode && overlap(box, boxes[at])));
    });
    return [...texts, ...wide, ...crossed].map((part) => part.textContent.slice(0, 60));
}"""


@pytest.mark.parametrize("kind", ["regression", "classification", "network"])
def test_names_stay_text_and_nothing_overlaps_or_is_cut_off(kind, sales, opened):
    model = ds.MLPRegressor() if kind == "network" else ds.LinearRegressor()
    if kind == "classification":
        labels = np.array([LEVEL, "$b$", COLUMN])[np.digitize(sales[TARGET].reverse(), [33, 40])]
        model, sales = ds.LinearClassifier(), sales.with_columns(pl.Series(TARGET, labels))
    elif kind == "regression":  # Numbers too long to stand beside the names on a phone.
        sales = sales.with_columns(pl.col(TARGET) * -1e7)
    page = opened(model, sales, TARGET)
    assert page.inner_text("h1") == page.title() == f"Predicting {TARGET}"
    assert COLUMN in page.locator("td").all_inner_texts()
    assert any(LEVEL in text for text in page.locator("svg text").all_text_contents())
    assert page.locator("img").count() == 0
    for medium, width in ("screen", 1280), ("screen", 375), ("print", 672):
        page.emulate_media(media=medium)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CUT_OFF) == []
