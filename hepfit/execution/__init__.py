"""Long runs: executors, progress and checkpoints."""
