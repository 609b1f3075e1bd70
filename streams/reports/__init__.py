"""What operators are shown. Nothing here changes anything."""
