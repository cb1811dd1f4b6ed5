"""Plain PyTorch: the backbone and the methods that adapt it. Nothing here knows of Lightning or files."""
