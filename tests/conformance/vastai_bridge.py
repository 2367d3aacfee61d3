"""Runs in the Vast client's environment: runs `vastai` once for each line of JSON arguments on stdin."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress

from vastai.cli.main import main

# Each command runs in a fork, since `main` can run only once and the imports are slow.
for line in sys.stdin:
    if os.fork():
        if os.wait()[1]:
            sys.exit(1)
        continue
    sys.argv[1:] = json.loads(line)
    with redirect_stdout(io.StringIO()) as said, redirect_stderr(said), suppress(SystemExit):
        main()
    print(json.dumps(said.getvalue()), flush=True)
    os._exit(0)
