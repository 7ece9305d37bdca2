"""The methods for any real algebraic cvxpy model: a local solver, and SCIP.

`lowering` reduces a problem to a `FactorableProgram`, which is all that either method reads.
"""
