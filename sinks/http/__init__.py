"""An HTTP API as an effect."""
