"""Gradient descent: one engine, which linear models and networks share."""
