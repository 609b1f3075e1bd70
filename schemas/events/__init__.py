"""An event, and its form on the events topic."""
