"""From settings to a fitted model: selection, inference and the model file."""
