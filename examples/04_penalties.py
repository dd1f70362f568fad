"""No penalty, L1 and L2, where rooms nearly repeats area and noise says nothing."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
area, age, own, noise, error = rng.standard_normal((5, 100))
rooms = 0.8 * area + 0.2 * own
price = 3 * area + 2 * age + 0.5 * rooms + 0.1 * error
houses = pl.DataFrame({"area": area, "age": age, "rooms": rooms, "noise": noise, "price": price})

model = ds.LinearRegressor(alpha=0.1, scale=None)
penalties = ds.compare(model, houses, "price", penalty=["none", "l1", "l2"])
print(penalties)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
penalties.plot(ax=left)
ds.LinearRegressor(l1_ratio=1, scale=None).path(houses, "price").plot(ax=right, alpha=0.1)

if __name__ == "__main__":
    plt.show()
