"""The trials of W&B sweep files, and where they run."""
