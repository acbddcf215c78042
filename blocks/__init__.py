"""Prefect blocks: all that a run started from the UI needs in order to reach the pods."""
