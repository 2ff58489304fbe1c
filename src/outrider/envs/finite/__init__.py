"""Small tasks, each a finite MDP in arrays."""
