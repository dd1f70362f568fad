"""House price against size. A grid, the closed form and gradient descent find the same line."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
size = rng.uniform(30, 150, 200)
houses = pl.DataFrame({"size (m²)": size, "price (k€)": 3.5 * size + 60 + rng.normal(0, 45, 200)})

exact = ds.LinearRegressor().fit(houses, "price (k€)")
descent = ds.LinearRegressor(solver="descent").fit(houses, "price (k€)")
slopes, intercepts = np.arange(2, 5, 0.01), np.arange(-50, 200)
grid = ds.loss_surface(exact, houses, "price (k€)", w=slopes, b=intercepts)

print(f"closed form: w={exact.coef_[0]:.3f}, b={exact.intercept_:.1f}")
print(f"descent:     w={descent.coef_[0]:.3f}, b={descent.intercept_:.1f}")
print(grid)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
ds.plots.fitted_line(exact, houses, "price (k€)", ax=left)
grid.plot(ax=right)

if __name__ == "__main__":
    plt.show()
