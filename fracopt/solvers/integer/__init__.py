"""Ratios in integer variables.

`subproblems` solves a problem with some variables fixed, by which `rounding` finds integer points,
and `swaps` improves them. `branching` lets the tree split variables as well as ratios, and `solver`
puts these together.
"""
