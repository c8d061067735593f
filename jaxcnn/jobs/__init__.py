"""Whole jobs from a `Config`: one run with its checkpoints, or a sweep of many."""
