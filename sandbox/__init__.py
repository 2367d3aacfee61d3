"""Loopback stand-ins for the clouds."""

import warnings

# Importing asyncssh touches DSA, which cryptography warns of on the user's terminal.
warnings.filterwarnings("ignore", message="DSA is deprecated")
