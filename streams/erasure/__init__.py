"""`laneway erase`."""
