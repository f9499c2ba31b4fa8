"""Settings for GitHub."""

from orchestra.config.section import Section


class GitHubSettings(Section):
    pass
