"""Use a trained model: pull, export, chat, serve and publish."""
