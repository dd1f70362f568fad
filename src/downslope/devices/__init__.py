"""Other libraries' arrays, such as tensors on a GPU. The only place that imports PyTorch."""
