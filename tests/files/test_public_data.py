"""Public data sets, read as they were published."""

from pathlib import Path

import pytest

from downslope.tables.files.reading import read_file
from downslope.tables.files.svmlight import read_svmlight

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the reference data are not here")


@pytest.mark.parametrize(
    ("name", "rows", "number_columns", "target"),
    [
        ("tables/house_ping_price.csv", 1300, 2, "price_10k"),
        ("tables/portland_ex1data2.txt", 47, 3, "column_3"),
        ("tables/california_housing.csv", 20640, 9, "median_house_value"),
        ("tables/concrete.csv", 1030, 9, "strength"),
        ("tables/winequality-white.csv", 4898, 12, "quality"),
        ("tables/bike_hour.csv", 17379, 16, "cnt"),
        ("tables/letter-recognition.data", 20000, 16, "Letter"),
        ("tables/adult.data", 32561, 6, "column_15"),
        ("tables/adult.test", 16281, 6, "column_15"),
        ("tables/penguins.csv", 344, 5, "species"),
        ("tables/prostate.data", 97, 10, "lpsa"),
        ("tables/Advertising.csv", 200, 5, "Sales"),
        ("tables/Default.xlsx", 10000, 3, "default"),
        ("tables/gasoline_nir.csv", 60, 403, "octane"),
        ("messy/worldbank_gdp_per_capita.csv", 264, 58, "2016"),
        ("messy/china_nbs_gdp_gbk.csv", 31, 19, "2024年"),
        ("messy/taipei_a_lvr_land_a.csv", 366, 13, "總價元"),
        ("messy/AirQualityUCI.csv", 9357, 13, "C6H6(GT)"),
    ],
)
def test_rows_and_number_columns(name, rows, number_columns, target):
    frame = read_file(DATA / name).frame
    assert frame.height == rows
    assert sum(dtype.is_numeric() for dtype in frame.dtypes) == number_columns
    assert target in frame.columns


def test_svmlight():
    assert read_svmlight(DATA / "tables/heart_scale")[0].shape == (270, 13)
