"""Linear constraints on a set that is known only through its oracle."""
