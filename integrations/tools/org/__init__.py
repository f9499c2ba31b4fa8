"""Tools for the organisation: who is who, tokens, mail and statuses."""
