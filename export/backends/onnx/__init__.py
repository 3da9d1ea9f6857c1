"""ONNX files: a whole sample as a Scan over its steps, or one step of a stream."""
