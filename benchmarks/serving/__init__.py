"""Many packs on one backbone: shared texts, mixed batches, memory, and the server."""
