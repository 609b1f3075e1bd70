"""Topics that someone else writes. Their records become events here, and then follow the usual lane rules."""
