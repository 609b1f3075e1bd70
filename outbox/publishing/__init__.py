"""`publish`, for an application's own transaction."""
