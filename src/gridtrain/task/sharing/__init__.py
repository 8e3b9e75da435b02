"""How members whose settings differ come to share one program.

The user's code, given plain values, is the truth. It is traced once for each *variant*, which is a
combination of such values, and `merging.py` makes one program of the variants whose traces differ
only in constants. Passing a float as a tracer is a shortcut that saves those traces. `variants.py`
allows it only where it is seen to change nothing.
"""
