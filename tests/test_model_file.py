import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from problems import CASES, estimator, target_for

import downslope as ds

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def table(rng):
    area = np.where(rng.random(80) < 0.1, np.nan, rng.normal(size=80))
    return pl.DataFrame(
        {"area": area, "age": rng.normal(size=80), "市": rng.choice(["甲", "乙"], 80)}
    )


@pytest.fixture
def saved(table, rng, tmp_path):
    ds.LinearRegressor().fit(table, rng.random(80)).save(tmp_path / "m.model")
    return tmp_path / "m.model"


@pytest.mark.parametrize(("loss", "classes"), CASES)
@pytest.mark.parametrize(
    "settings", [{}, {"degree": 2, "alpha": [0.1, 1], "penalty_factor": {"age": 2}}]
)
def test_a_model_comes_back_whole(loss, classes, settings, table, rng, tmp_path):
    y = target_for(loss, classes, table[["age"]].to_numpy(), rng)
    model = estimator(loss, **settings).fit(table, y)
    model.save(tmp_path / "m")
    loaded = ds.load(tmp_path / "m")
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.predict(table), model.predict(table))
    assert (str(loaded.summary()), loaded.result_) == (str(model.summary()), model.result_)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.model")), ids=lambda path: path.stem)
def test_files_of_each_format_still_predict_what_they_did(path):
    expected, model = pl.read_csv(path.with_suffix(".csv")), ds.load(path)
    predictions = pl.Series("prediction", model.predict(expected).tolist())
    if predictions.dtype == pl.String:
        assert predictions.equals(expected["prediction"])
    else:
        np.testing.assert_allclose(predictions, expected["prediction"], rtol=1e-10)
    assert "Converged" in str(model.summary())


def test_the_file_does_not_grow_with_the_rows(saved, table, rng, tmp_path):
    longer = pl.concat([table] * 200)
    splits = [(np.arange(8000), np.arange(8000, 16_000))]
    ds.LinearRegressor(cv=splits).fit(longer, rng.random(16_000)).save(tmp_path / "longer")
    assert (tmp_path / "longer").stat().st_size < saved.stat().st_size + 100


def test_damage_is_always_noticed_or_harmless(saved, table, rng):
    whole, expected, refused = saved.read_bytes(), ds.load(saved).predict(table), 0
    for place in rng.integers(0, len(whole), 300).tolist():
        saved.write_bytes(whole[:place])
        with pytest.raises(ds.InputError, match=r"cut short|not a downslope model"):
            ds.load(saved)
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert np.array_equal(ds.load(saved).predict(table), expected)
        except ds.InputError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("contents", [b"", b"area,price\n1,2\n", pickle.dumps({"a": 1})])
def test_a_foreign_file(contents, tmp_path):
    (tmp_path / "other").write_bytes(contents)
    with pytest.raises(ds.InputError, match="is not a downslope model file"):
        ds.load(tmp_path / "other")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(format=99), "newer downslope, in format 99"),
        (lambda d: d["model"].update(record="os.system"), "damaged"),
        (lambda d: d["model"]["fields"].update(coef={"array": 0}), "do not match"),
        (lambda d: d["model"]["fields"].update(coef=[{"array": 0}] * 1000), "repeated"),
    ],
)
def test_a_newer_or_inconsistent_file(edit, message, saved):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit(description := json.loads(members["downslope.json"]))
    with zipfile.ZipFile(saved, "w") as archive:
        for name, contents in (members | {"downslope.json": json.dumps(description)}).items():
            archive.writestr(name, contents)
    with pytest.raises(ds.InputError, match=message):
        ds.load(saved)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ds.LinearRegressor().fit([[1], [2]], [1, 2]).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
