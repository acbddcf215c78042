"""Compute the tokens that rows start with only once. docs/speed.md says when that is done."""
