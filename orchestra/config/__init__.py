"""The user's settings, in `config.toml`. They are read again when the file changes."""

from functools import lru_cache
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import Field, ValidationError

from orchestra import files, limits
from orchestra.config import sections
from orchestra.config.github import GitHub
from orchestra.errors import InvalidInput, did_you_mean
from orchestra.home import Home, write_private
from orchestra.validation import describe


class Settings(sections.Section):
    """The whole file."""

    agent: sections.Agents | None = Field(
        default=None, description="For tasks and repositories that name none."
    )
    agents: dict[str, sections.AgentEntry] = Field(default_factory=dict)
    limits: sections.Limits = sections.Limits()
    control: sections.Control = sections.Control()
    http: sections.Http = sections.Http()
    notify: sections.Notify = sections.Notify()
    sandbox: sections.SandboxSettings = sections.SandboxSettings()
    speech: sections.Speech = sections.Speech()
    browser: sections.Browser = sections.Browser()
    terminals: sections.Terminals = sections.Terminals()
    keep: sections.Keep = sections.Keep()
    disk: sections.Disk = sections.Disk()
    github: GitHub = GitHub()


def load(home: Home) -> Settings:
    try:
        found = home.settings_file.stat()
    except FileNotFoundError:
        return _DEFAULTS
    return _read(home.settings_file, (found.st_mtime_ns, found.st_size, found.st_ino))


_DEFAULTS = Settings()


@lru_cache(maxsize=8)
def _read(path: Path, _version: tuple[int, ...]) -> Settings:
    return _validate(files.parse(files.read_text(path), str(path)), str(path))


def _validate(table: dict[str, Any], source: str) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InvalidInput(
            f"{source}: {describe(error, error['loc'], _keys_in(error['loc'][:-1]))}"
        ) from None


def _keys_in(path: tuple[str | int, ...]) -> list[str]:
    kind: Any = Settings
    for name in path:
        kind = get_args(kind)[1] if get_origin(kind) is dict else kind.model_fields[name].annotation
    return list(getattr(kind, "model_fields", ()))


def get_value(home: Home, key: str | None) -> Any:
    """One setting by its dotted name, a section, or all of them."""
    value: Any = load(home).model_dump(mode="json")
    for name in key.split(".") if key else ():
        if not isinstance(value, dict) or name not in value:
            hint = did_you_mean(name, value) if isinstance(value, dict) else ""
            raise InvalidInput(f"There is no setting {key!r}.{hint or ' `orchestra config get` lists them.'}")
        value = value[name]
    return value


def set_value(home: Home, key: str, value: Any) -> None:
    """Change one setting, or with None restore its default. The rest of the file stays as it was written."""
    import tomlkit

    path = home.settings_file.resolve()
    text = files.read_text(path) if path.exists() else ""
    files.parse(text, str(path))
    table: Any = (document := tomlkit.parse(text))
    *parents, name = key.split(".")
    if len(parents) >= limits.KEY_PARTS:
        raise InvalidInput(
            f"No setting has over {limits.KEY_PARTS} parts. `orchestra config get` lists them."
        )
    for section in parents:
        table = table.setdefault(section, tomlkit.table())
        if not isinstance(table, dict):
            raise InvalidInput(f"There is no setting {key!r}: {section!r} is not a section.")
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value
    _validate(document.unwrap(), "Nothing was set")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_private(path, tomlkit.dumps(document))


def parse_value(text: str) -> Any:
    """What was typed on a command line: TOML where it reads as that, and plain text otherwise."""
    try:
        return files.parse(f"value = {text}", "")["value"]
    except InvalidInput:
        return text
