"""Metrics of a confusion matrix: how they are written, scored and checked."""
