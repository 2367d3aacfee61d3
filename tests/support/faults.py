"""Faults for the commands of a rig, which rig/faulty.sh obeys."""

ANSWERS = ("error", "lost", "malformed", "empty", "hold", "start_first")


class Faults:
    """For an Sshd that lists its faulty `commands`."""

    def calls(self):
        return (self.root / "calls").read_text().split()

    def fault(self, command, answer, skip=0, times=1):
        """Counting from now, let `skip` calls of `command` pass and give the next `times` this answer.

        Each fault counts by itself. Where two are due for one call, the older one answers.
        """
        if command not in (*self.commands, "*") or answer not in ANSWERS:
            raise ValueError(f"No fault {command}/{answer}: choose from {self.commands} or '*', and {ANSWERS}.")
        if answer == "start_first" and command != "scancel":
            raise ValueError(f"start_first is for scancel, not {command}.")
        if answer == "hold":
            (self.root / "hold").touch()
        self._append("faults", f"{command} {answer} {len(self.calls())} {skip} {times}")

    def release(self):
        """Let every `hold` that has been set so far answer."""
        (self.root / "hold").unlink(missing_ok=True)

    def clear_faults(self):
        self._write("faults", "")
        self.release()

    def _clear_records(self):
        for name in ("calls", "faults", "occupiers"):
            self._write(name, "")

    def _append(self, name, line):
        with (self.root / name).open("a") as file:
            file.write(f"{line}\n")
