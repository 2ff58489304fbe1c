"""The training loop of every deep learner, and the listeners that watch it."""
