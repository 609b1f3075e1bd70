"""Triggers on an application's tables: how they are planned, installed and watched."""
