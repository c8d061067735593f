"""Pretrained networks, built from ordinary layers, and the loading of their weights."""
