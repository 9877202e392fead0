"""Random graphs of ops, each with its inputs and the results that it must give.

`test_fuzz.py` runs small ones; `python -m python_tests.programs` runs many, at any size.
"""
