"""Points that must be integer, or must be an oracle's own answers.

`subproblems` solves a problem with some variables fixed, by which `rounding` finds integer points,
and `swaps` improves them. `branching` lets the tree split variables as well as ratios, and `solver`
puts these together. `answers` picks among an oracle's answers, of which nothing more is known.
"""
