"""A column made from two others, and a polynomial's degree against its held-out error."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import downslope as ds

rng = np.random.default_rng(0)
frontage, depth = rng.uniform(5, 40, (2, 200))
price = 0.4 * frontage * depth + rng.normal(0, 15, 200)
lots = pl.DataFrame({"frontage": frontage, "depth": depth, "price": price})
formulas = {"frontage and depth": None, "and their product": {"area": "frontage * depth"}}
derived = ds.compare(ds.LinearRegressor(), lots, "price", derive=formulas)

x = np.r_[np.linspace(-3, 3, 20), rng.uniform(-3, 3, 200)]
curve = pl.DataFrame({"x": x, "y": x**3 - 4 * x + rng.normal(0, 2, 220)})
few_to_learn_from = ds.LinearRegressor(cv=[(range(20), range(20, 220))])
degrees = ds.compare(few_to_learn_from, curve, "y", degree=range(1, 17))
print(derived, degrees, sep="\n\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
derived.plot(ax=left)
degrees.plot(ax=right)

if __name__ == "__main__":
    plt.show()
