"""A target's `where`, `transform` and `fields`."""
