"""Finds activations by what a region computes, in any format.

`regions` cuts out the parts that depend on one tensor, `fitting` compares each with the table in
`activations`, and `verdicts` and `lookalikes` say why a site is not the textbook pattern.
"""

from explorer.recognise.search import find_sites

__all__ = ["find_sites"]
