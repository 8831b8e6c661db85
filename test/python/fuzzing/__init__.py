"""Fuzzers for the ops and for the parsers. `tools/fuzz` runs them for long, and the tests briefly.

A target is a module with `names()` and `check(name, choices, device)`, which returns a `Finding` or
None. The same name and choices always make the same case.
"""
