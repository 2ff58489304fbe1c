"""From what the user says to a complete, checked configuration."""
