"""Backfill, verify and automatic repair, which are one job."""
