"""From configs and flags to a run's settings: `Stack`, then `read_requests`, then `resolve`."""
