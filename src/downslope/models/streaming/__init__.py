"""`partial_fit`: models that learn from one batch of rows at a time."""
