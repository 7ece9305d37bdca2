"""The global optimum of a sum of ratios, by branch and bound in the space of outcomes.

`terms` scales the ratios and finds the first box, which `tree` splits and `tightening` shrinks.
`relaxation` bounds the sum on one box, with the set given by its rows (`rows`) or by an oracle's
answers (`columns`). `incumbent` improves the best point. `interface` states what the tree needs of
these, which cone programs and integer variables supply in their own way.
"""
