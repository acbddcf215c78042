"""podgate runs a small lab's GPU pods and its fine-tuning from Prefect."""
