"""From Markdown to something worth listening to."""

import re

LONGEST = 1200
_REWRITES = (
    (r"(?ms)^[ \t]*(```|~~~).*?(^[ \t]*\1|\Z)", " Code block. "),
    (r"!?\[([^\[\]\n]*)\]\([^()\s]*\)", r"\1"),
    (r"https?://\S*[^\s.,;:!?)]", "a link"),
    (r"(?m)^[ \t]*(#+|>+|[-*+]|\d+[.)])[ \t]+", ""),
    (r"[*`|~]+|\b_+|_+\b|-{3,}", ""),
    (r"[\s\x00-\x1f\x7f]+", " "),
)


def for_speech(markdown: str) -> str:
    text = markdown[: 20 * LONGEST]
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    if len(text) > LONGEST:
        whole_sentences = text[:LONGEST].rpartition(". ")[0]
        text = f"{whole_sentences or text[:LONGEST]}."
    return text
