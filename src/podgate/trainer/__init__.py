"""Runs on the pod, in its canonical venv: torch, transformers, trl and peft.

`main` and all that it imports at once need only Python 3.8 and its standard library. So they can say that a
venv is unfit, and choose the device before torch is loaded. Every other module needs the whole stack.
"""
