"""One Prefect flow a file. Its body is its procedure, from top to bottom."""
