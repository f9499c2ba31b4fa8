"""Screens, keys and prompt detection: bytes in, facts out."""
