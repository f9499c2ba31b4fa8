import json

import pytest
from click.testing import CliRunner

from orchestra.integrations.cli.main import cli


@pytest.fixture
def command():
    """Runs the CLI in this process, which spares the imports of a new one."""

    def command(*arguments, expect=0, **options):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == expect, result.output
        return json.loads(result.stdout) if "--json" in arguments else result

    return command
