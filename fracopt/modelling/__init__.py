"""From a cvxpy problem, as its author wrote it, to the solvers.

`spellings` brings the ways to write one thing to one form, and `split` separates an expression
into its ratios and a function of them. `levels` turns a bound on a function of ratios into bounds
on each, by which `constraints` multiplies ratios out. `reading` puts the `RatioProgram` together.
`tape` evaluates expressions without touching their variables.
"""
