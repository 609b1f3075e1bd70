"""A target's topic: its identity, its offsets, and reading it outside every group."""
