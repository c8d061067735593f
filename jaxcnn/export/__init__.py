"""A run as an ONNX model. The layers are not written again: what JAX traces is translated."""
