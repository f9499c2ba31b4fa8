"""Settings for visible terminals, speech and the browser."""

from orchestra.config.section import Section


class DesktopSettings(Section):
    pass
