"""Agents read the file that an `@path` in a prompt names, even those that have no tools."""


def escape_mentions(text: str) -> str:
    """For text that is quoted to an agent, and must not choose files for it."""
    return text.replace("@", "\\@")
