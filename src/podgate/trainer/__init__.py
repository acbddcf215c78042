"""Runs on the pod, in its canonical venv: torch, transformers, trl and peft."""
