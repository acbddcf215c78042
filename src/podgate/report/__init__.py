"""What people read, in the terminal and in the Prefect UI alike."""
