"""Minimisers of the one objective. They see sums over rows, never storage."""
