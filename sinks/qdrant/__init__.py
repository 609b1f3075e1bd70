"""Qdrant as a destination."""
