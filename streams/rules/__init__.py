"""The lane rules. Nothing in this package does I/O or reads a clock."""
