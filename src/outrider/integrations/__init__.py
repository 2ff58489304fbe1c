"""Bonuses inside other libraries' training loops."""
