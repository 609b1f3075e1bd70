"""Evidence that a copy may differ from its origin: how it is found, kept, and made good."""
