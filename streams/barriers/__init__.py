"""Waiting for a target."""
