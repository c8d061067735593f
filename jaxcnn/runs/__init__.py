"""Runs on disk: finished ones, and the checkpoints of those in training."""
