"""Independent exact answers from cvxpy, and reports that compare a result with them."""
