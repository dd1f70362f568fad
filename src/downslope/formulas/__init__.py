"""Losses and penalties: arithmetic on one value, with no X and no device."""
