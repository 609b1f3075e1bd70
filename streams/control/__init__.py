"""The control agent: commands in from the admin topic, receipts out."""
