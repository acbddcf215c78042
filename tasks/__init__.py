"""The procedures that are Prefect tasks, each with its name in the UI and its timeout."""
