"""The write side: publishing, capture and the relays."""
