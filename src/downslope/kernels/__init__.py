"""Cached Numba loops. Import them where they are used: Numba takes a while to load."""
