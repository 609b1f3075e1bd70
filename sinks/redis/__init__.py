"""Redis as a destination."""
