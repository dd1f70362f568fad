import numpy as np
import polars as pl
import pytest

import downslope as ds


def clean(rng, count=500):
    columns = {
        "a": rng.normal(size=count),
        "b": rng.uniform(0, 4, count),
        "rooms": 1 + rng.poisson(3, count),
        "garage": (rng.random(count) < 0.5) * rng.uniform(20, 30, count),
        "k": rng.choice(list("pqr"), count),
    }
    y = 20 + 2 * columns["a"] + columns["b"] + (columns["k"] == "q") + rng.normal(size=count)
    return pl.DataFrame(columns | {"y": y})


def findings(frame, model=None):
    return (model or ds.LinearRegressor()).fit(frame, "y").summary().findings


@pytest.mark.parametrize("count", [100, 500, 20_000])
def test_clean_data_raise_nothing(count, rng):
    for _ in range(10):
        frame = clean(rng, count)
        assert findings(frame) == []
        assert findings(frame, ds.LinearRegressor("huber")) == []
        assert findings(frame.with_columns(pl.col("y") > 22), ds.LinearClassifier()) == []


ROW, A, B, Y = pl.int_range(pl.len()), pl.col("a"), pl.col("b"), pl.col("y")
NOISE = pl.lit(np.random.default_rng(1).normal(size=500))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"taxed": (1.2 * Y).round(2)}, "'taxed' gives the target away"),
        ({"cubed": Y**9}, "'cubed' gives the target away"),
        ({"part": 3 * NOISE, "rest": Y - 3 * NOISE}, "--drop part,rest."),
        ({"b": pl.when(ROW % 20 == 0).then(-200).otherwise(B)}, "--missing -200"),
        ({"y": pl.when(ROW % 50 == 0).then(9999).otherwise(Y)}, "in 'y'. If it stands for a gap"),
        ({"twin": A + 0.05 * NOISE}, "Nearly collinear"),
        ({"a": pl.when(ROW == 17).then(40).otherwise(A)}, "Influential: row 17 "),
        ({"y": Y + (B - 2) ** 2}, "curve with 'b'"),
        ({"y": (Y / 4).exp()}, "--log-target"),
    ],
)
def test_each_fault_is_named(change, expected, rng):
    assert expected in " ".join(findings(clean(rng).with_columns(**change)))


@pytest.mark.parametrize("leak", [Y, (Y > 22).cast(str)])
def test_a_column_that_gives_the_class_away(leak, rng):
    frame = clean(rng).with_columns(leak=leak, y=Y > 22)
    assert "'leak' gives" in findings(frame, ds.LinearClassifier())[0]


@pytest.mark.parametrize(("place", "error"), [(6, 60), (4000, 100)], ids=["wild", "far out"])
def test_one_influential_row_is_found_among_many(place, error, rng):
    a = np.append(rng.normal(size=30_000), place)
    y = a + np.append(rng.normal(size=30_000), error)
    found = findings(pl.DataFrame({"a": a, "b": rng.normal(size=30_001), "y": y}))
    assert "Influential: row 30000 " in " ".join(found)


def test_overfitting_and_overdispersion(rng):
    assert "overfits" in " ".join(findings(clean(rng, 60), ds.LinearRegressor(degree=3)))
    counts = clean(rng).with_columns(y=rng.negative_binomial(1, 0.1, 500))
    assert "--robust" in " ".join(findings(counts, ds.LinearRegressor("poisson")))
