"""The public calls: they validate, delegate and store."""
