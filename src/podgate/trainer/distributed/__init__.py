"""A run on several processes or pods."""
