"""Reading JSON that another program wrote, whose shape may change with any release."""

import json

_LARGEST = 1e15


class Fields:
    """A JSON value. Whatever is absent, or of another type than is asked for, reads as empty."""

    def __init__(self, value: object = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, text: str | bytes) -> "Fields":
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls()

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def text(self) -> str:
        if not isinstance(self.value, str):
            return ""
        # JSON can hold a NUL or half a surrogate pair, which no database or terminal takes.
        return self.value.replace("\0", "").encode(errors="replace").decode()

    @property
    def number(self) -> float | None:
        """A sum, a count or a time: never negative, and never too large to store."""
        if isinstance(self.value, int | float) and not isinstance(self.value, bool):
            return self.value if 0 <= self.value < _LARGEST else None
        return None

    @property
    def count(self) -> int:
        return int(self.number or 0)

    @property
    def items(self) -> list["Fields"]:
        return [Fields(item) for item in self.value] if isinstance(self.value, list) else []

    @property
    def members(self) -> list["Fields"]:
        return [Fields(item) for item in self.value.values()] if isinstance(self.value, dict) else []

    @property
    def prose(self) -> str:
        """A message's content, which is either a string or a list of parts."""
        return self.text or "\n".join(text for part in self.items if (text := part["text"].text))

    @property
    def gist(self) -> str:
        """The argument that tells most about a tool call."""
        names = ("command", "cmd", "file_path", "path", "pattern", "query", "url", "description")
        return self.text or next((text for name in names if (text := self[name].text)), "")
