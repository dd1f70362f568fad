"""Data in parts: too large to hold at once, or held by other machines."""
