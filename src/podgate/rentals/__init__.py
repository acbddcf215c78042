"""Renting pods, giving them back, and what they cost."""
