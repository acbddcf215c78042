"""Runs on the pod, in an environment of its own that has huggingface_hub."""
