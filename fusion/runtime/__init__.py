"""From a call to its results: checks, plans, compiling, launching and the back ends."""
