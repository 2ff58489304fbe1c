"""The tabular engine: compiled learners, and the loops that drive them."""
