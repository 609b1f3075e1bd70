"""A small shop that shows a lane parked and resumed."""
