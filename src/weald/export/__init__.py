"""Models that leave the process: the file, and ONNX."""
