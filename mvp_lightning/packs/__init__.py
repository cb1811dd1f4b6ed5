"""Trained tasks on disk, and prediction from them. Nothing here imports Lightning."""
