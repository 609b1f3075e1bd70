"""The relay that needs nothing but a worker."""
