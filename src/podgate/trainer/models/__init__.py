"""Find, load, adapt and merge a model."""
