"""Which agents a run has, who acts where, and the rewards that each one learns from."""
