"""One Prefect flow a file. Each reads as its steps and its gate."""
