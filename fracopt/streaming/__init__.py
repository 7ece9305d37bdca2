"""Linear binary classifiers that learn point by point, directly for a metric."""
