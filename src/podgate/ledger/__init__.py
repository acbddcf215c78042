"""The record of runs, plans, approvals, operations and checkpoints."""
