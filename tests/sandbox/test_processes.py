"""Finding a sandbox's processes by their marker."""

import subprocess
import sys

import pytest

from sandbox.processes import _has_variable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
AGAIN = 'exec /bin/sh -c "$0" "$0"'


@pytest.mark.parametrize(("line", "env", "is_ours"), [(AGAIN, {"MARK": "1"}, True), ("read line", {}, False)])
def test_a_process_is_known_by_its_marker_even_in_the_middle_of_an_exec(line, env, is_ours):
    with subprocess.Popen(["/bin/sh", "-c", line, line], env=env, stdin=subprocess.PIPE) as process:
        answers = {_has_variable(process.pid, "MARK", "1") for _ in range(2000)}
        process.kill()
    assert answers == {is_ours}
