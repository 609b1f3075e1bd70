"""The user's own function, as a handler or as an effect."""
