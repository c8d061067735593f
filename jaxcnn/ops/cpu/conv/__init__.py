"""Convolution. A task copies a band of the input into its cache, convolves it, and finishes it."""
