"""Settings for retention and disk space."""

from orchestra.config.section import Section


class UpkeepSettings(Section):
    pass
