"""A model's life after training: evaluation, promotion, lineage, and the board."""
