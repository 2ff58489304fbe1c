"""Returns, distributions and losses, as pure functions of arrays."""
