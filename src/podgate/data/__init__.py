"""Training data: reading it and judging it."""
