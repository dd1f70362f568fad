"""Write made-up house sales for the demo: make_houses.py FOLDER.

houses.csv has prices, and new.csv is to be scored. Both have numbers, categories and gaps.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

CITIES = {"Lille": 0, "Lyon": 60_000, "Nantes": 25_000, "Paris": 180_000}
HEATING = {"electric": 0, "gas": 6_000, "heat pump": 15_000}


def houses(count, rng):
    area = rng.lognormal(4.4, 0.35, count).round(1)
    rooms = np.maximum(area / 24 + rng.normal(0, 0.7, count), 1).round()
    age = rng.integers(0, 90, count)
    city, heating = rng.choice(list(CITIES), count), rng.choice(list(HEATING), count)
    price = 40_000 + 2_800 * area + 5_000 * rooms - 600 * age + rng.normal(0, 25_000, count)
    price += [CITIES[c] + HEATING[h] for c, h in zip(city, heating, strict=True)]
    columns = {
        "id": [f"H{number}" for number in rng.choice(900_000, count, replace=False) + 100_000],
        "area": np.where(rng.random(count) < 0.06, np.nan, area),
        "rooms": rooms.astype(int),
        "age": age,
        "city": city,
        "heating": [None if rng.random() < 0.04 else str(kind) for kind in heating],
        "price": price.round(-2).astype(int),
    }
    return pl.DataFrame(columns, nan_to_null=True)


if __name__ == "__main__":
    folder, sales = Path(sys.argv[1]), houses(2020, np.random.default_rng(0))
    sales.head(2000).write_csv(folder / "houses.csv")
    sales.tail(20).drop("price").write_csv(folder / "new.csv")
