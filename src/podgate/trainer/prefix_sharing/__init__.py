"""Run a pass's rows as one forest: no padding, and no prefix computed twice. docs/speed.md says when."""
