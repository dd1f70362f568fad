"""The activations and their derivatives."""

import matplotlib.pyplot as plt

import downslope as ds

figure, (classic, modern) = plt.subplots(2, 2, figsize=(10, 7.4), layout="constrained")
ds.plots.activations("sigmoid", "tanh", "relu", "leaky_relu", ax=classic)
ds.plots.activations("elu", "selu", "gelu", "swish", ax=modern)

if __name__ == "__main__":
    plt.show()
