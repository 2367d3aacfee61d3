"""Stand-ins for the programs through which a timer is installed. They keep what they are told in files."""

import shlex

_SCRIPTS = {
    "crontab": """
        [ ! -e "$here/locked" ] || { echo "crontab: permission denied" >&2; exit 1; }
        case $1 in
          -l) cat "$here/table" 2>/dev/null || { echo "no crontab for $USER" >&2; exit 1; } ;;
          -) cat >"$here/table" ;;
          *) exit 2 ;;
        esac""",
    "systemctl": """
        [ "$1" = --user ] && [ -e "$here/has-systemd" ] || { echo "Failed to connect to bus" >&2; exit 1; }
        case $2 in
          enable) [ -e "$XDG_CONFIG_HOME/systemd/user/$4" ] && touch "$here/$4" ;;
          disable) rm "$here/$4" ;;
          is-active) [ -e "$here/$3" ] ;;
          show-environment | daemon-reload) ;;
          *) exit 2 ;;
        esac""",
    "launchctl": """
        case $1 in
          bootstrap) [ -e "$3" ] && mkdir "$here/$(basename "$3" .plist)" ;;
          bootout) rmdir "$here/${2##*/}" ;;
          print) [ -e "$here/${2##*/}" ] ;;
          *) exit 2 ;;
        esac""",
    "loginctl": "true",
}


def put_schedulers(folder):
    """`folder` must come first on the PATH, so that no test reaches this computer's own."""
    for name, script in _SCRIPTS.items():
        (folder / name).write_text(f"#!/bin/sh\nhere={shlex.quote(str(folder))}\n{script}\n")
        (folder / name).chmod(0o755)


def as_cron_runs_it(folder):
    """Our line's command, with no variables. Cron ends a command at a percent sign that has no backslash."""
    (line,) = (it for it in (folder / "table").read_text().splitlines() if "gpuladder-reap" in it)
    command = line.split(" ", 5)[5].replace("\\%", "\0").partition("%")[0].replace("\0", "%")
    return "env", "-i", "/bin/sh", "-c", command
