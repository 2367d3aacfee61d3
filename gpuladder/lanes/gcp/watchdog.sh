# shellcheck shell=bash
# The GCP part of the watchdog. A VM has no credentials, so it can only shut down. Its disk waits for the reaper.
end() { sudo shutdown -h now; }
