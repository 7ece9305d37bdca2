"""Decision rules on class probabilities, tuned for a metric."""
