"""Fused GPU kernels. The only package that imports Triton, and it is loaded only for CUDA."""
