"""The task kinds' heads, losses and metrics, one kind in each file."""
