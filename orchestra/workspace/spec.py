"""A workspace as hyperpanes' files describe it: windows of tabs (`groups`) of panes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from orchestra import files
from orchestra.errors import InvalidInput
from orchestra.validation import describe
from orchestra.workspace.layouts import Layout

MOST_PANES = 256


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("it holds a NUL character. Remove it.")
    return value


def _hex_color(value: str) -> str:
    if value[:1] != "#" or len(value) not in (4, 7) or value[1:].lower().strip("0123456789abcdef"):
        raise ValueError(f"{value!r} is not a colour. Write #rgb or #rrggbb.")
    return value


def _only_texts(meta: object) -> object:
    return {key: one for key, one in meta.items() if isinstance(one, str)} if isinstance(meta, dict) else meta


WITHOUT_NUL = AfterValidator(_text)
Text = Annotated[str, WITHOUT_NUL]
HexColor = Annotated[str, AfterValidator(_hex_color)]
Index = Annotated[int, Field(ge=0)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel, allow_inf_nan=False)


class PaneSpec(Part):
    label: Text | None = None
    subtitle: Text | None = None
    color: Text | None = None
    command: Text | None = None
    args: list[Text] | None = None
    cwd: Text | None = None
    shell: Text | None = None
    font_size: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    meta: Annotated[dict[str, Any], BeforeValidator(_only_texts)] | None = None


class TabSpec(Part):
    title: Text | None = None
    layout: Layout | None = None
    panes: list[PaneSpec]
    sizes: list[Annotated[float, Field(gt=0, lt=2**31)]] | None = None
    main_fraction: float | None = None
    focused: Index | None = None
    zoomed: Index | None = None
    color: HexColor | None = None


class Bounds(Part):
    x: float | None = None
    y: float | None = None
    width: Annotated[float, Field(gt=0)] | None = None
    height: Annotated[float, Field(gt=0)] | None = None
    maximized: bool | None = None
    fullscreen: bool | None = None


class WindowSpec(Part):
    title: Text | None = None
    active: Index | None = None
    bounds: Bounds | None = None
    groups: list[TabSpec]

    @property
    def tabs(self) -> list[TabSpec]:
        """Those that open: a tab cannot be empty."""
        return [tab for tab in self.groups if tab.panes]


class Workspace(Part):
    name: Text | None = None
    layout: Layout | None = None
    panes: list[PaneSpec] | None = None
    groups: list[TabSpec] | None = None
    active: Index | None = None
    windows: list[WindowSpec] | None = None

    @property
    def all_windows(self) -> list[WindowSpec]:
        """From the first of `windows`, `groups` and `panes` that holds a pane."""
        only_tab = TabSpec(title=self.name, layout=self.layout, panes=self.panes or [])
        shorthands = [
            [WindowSpec(title=self.name, active=self.active, groups=groups)]
            for groups in (self.groups or [], [only_tab])
        ]
        forms = ([window for window in form if window.tabs] for form in (self.windows or [], *shorthands))
        return next(filter(None, forms), [])

    @property
    def all_tabs(self) -> list[TabSpec]:
        return [tab for window in self.all_windows for tab in window.tabs]

    @property
    def summary(self) -> dict[str, int]:
        panes = sum(len(tab.panes) for tab in self.all_tabs)
        return {"windows": len(self.all_windows), "tabs": len(self.all_tabs), "panes": panes}

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_none=True)


class InvalidWorkspace(InvalidInput):
    def __init__(self, errors: Sequence[str]) -> None:
        # An error may quote a key or a value of any length.
        self.errors = [one if len(one) <= 250 else f"{one[:150]}...{one[-97:]}" for one in errors[:30]]
        super().__init__(f"The workspace is not valid. {' '.join(self.errors[:5])}")


def parse(given: object) -> Workspace:
    """From a table or its JSON text, bare or in the envelope that hyperpanes' app saves."""
    if isinstance(given, str):
        try:
            given = files.parse(given, "spec.json")
        except InvalidInput as error:
            raise InvalidWorkspace([str(error).replace("spec.json", "(root)", 1)]) from None
    if isinstance(given, dict) and "format" in given:
        if given != {"format": "hyperpanes", "version": 1, "workspace": given.get("workspace")}:
            raise InvalidWorkspace(
                ['format: only {"format": "hyperpanes", "version": 1, "workspace": ...} is known.']
            )
        given = given["workspace"]
    try:
        workspace = Workspace.model_validate(given)
    except ValidationError as invalid:
        raise InvalidWorkspace([_problem(error) for error in invalid.errors()]) from None
    if not 0 < (count := workspace.summary["panes"]) <= MOST_PANES:
        raise InvalidWorkspace([f"panes: a workspace needs 1 to {MOST_PANES} panes, and this has {count}."])
    return workspace


def load(path: Path) -> Workspace:
    """Its panes' relative directories are made absolute, from the file's own."""
    workspace = parse(files.parse(files.read_text(path), str(path)))
    for pane in (pane for tab in workspace.all_tabs for pane in tab.panes if pane.cwd):
        pane.cwd = str(path.absolute().parent / os.path.expanduser(pane.cwd or ""))
    return workspace


_PARTS: dict[str | int, type[Part]] = {
    "windows": WindowSpec,
    "groups": TabSpec,
    "panes": PaneSpec,
    "bounds": Bounds,
}


def _problem(error: ErrorDetails) -> str:
    path = error["loc"]
    part = next((_PARTS[step] for step in reversed(path[:-1]) if step in _PARTS), Workspace)
    is_about_key = error["type"] in ("extra_forbidden", "missing")
    sentence = describe(error, path[-1:] if is_about_key else (), map(to_camel, part.model_fields))
    return f"{'.'.join(map(str, path)) or '(root)'}: {sentence}"
