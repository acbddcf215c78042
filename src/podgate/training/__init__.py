"""Training runs: recipes, plans, manifests and placement."""
