"""`laneway demo`: a small shop on real servers, in which one order parks its lane."""
