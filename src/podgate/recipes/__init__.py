"""Read recipes: tracks, stages, sweeps and commands."""
