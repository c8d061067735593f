"""Training a model on a data set, and using the result."""
