#!/bin/sh
# -P keeps the Pulumi project, which is the working folder, off the import path.
PYTHONPATH=$PACKAGES exec "$PYTHON" -P -m "$MODULE" "$@"
