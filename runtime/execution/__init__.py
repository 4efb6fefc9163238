"""How planned launches get memory, run, and fail."""
