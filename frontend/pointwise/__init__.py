"""What each elementwise op means. `table.py` has a row for each, and the rest serves those."""
