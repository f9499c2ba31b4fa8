"""Settings for telling a person that something needs them."""

from orchestra.config.section import Section


class NotifySettings(Section):
    pass
