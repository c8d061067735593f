"""`fit`, `train`, `sweep` and `recipe`: the one place that joins data, recipes and training."""
