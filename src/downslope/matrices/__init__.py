"""Rows of data behind the few sums that solvers ask for."""
