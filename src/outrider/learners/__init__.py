"""Deep learners, and what feeds, evaluates and checkpoints them."""
