import subprocess
import sys
from pathlib import Path

import pytest
from toolberth_testing.servers import PostgresServer

pytestmark = pytest.mark.slow


def run(script, *arguments):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    return subprocess.check_output(command, text=True)


def test_every_session_finishes_while_workers_and_the_database_fail():
    output = run("cluster_journey.py", "--sessions", "8", "--lease", "2")
    assert "none twice: all checks passed" in output


def test_no_kill_repeats_or_loses_an_effect_on_postgres():
    with PostgresServer() as server:
        output = run("crashes.py", "--kills", "14", "--journal", f"{server.database()}?lease=0.2")
    assert output.startswith("14 kills")
