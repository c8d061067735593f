"""Seeing inside a network: arrays, figures, a report and a drawing pad."""
