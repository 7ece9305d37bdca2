"""Methods that know the set only through its linear-maximization oracle."""
