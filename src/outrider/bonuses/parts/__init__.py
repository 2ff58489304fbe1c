"""Pieces that several bonuses share."""
