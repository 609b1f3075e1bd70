"""Keeping copies true to their source: verification, the reconciler, changed targets and erasure."""
