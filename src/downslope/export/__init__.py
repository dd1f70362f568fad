"""Writing a fitted model, encoding included, as an ONNX graph."""
