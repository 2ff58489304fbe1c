"""The deep learners. Each has a folder with its settings and its agent."""
