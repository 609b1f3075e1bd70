"""For each sink, its real backend as the contract suite needs it, with a context manager that opens it."""
