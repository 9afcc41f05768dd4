"""What the two runners share: starting a program alone or under `ringlane exec`."""

import contextlib
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass

SKIPPED = 77


@dataclass
class Ending:
    status: int | None  # None after a timeout.
    output: str
    errors: str

    def describe(self):
        if self.status is None:
            how = "timed out"
        elif self.status < 0:
            how = f"ended by '{signal.strsignal(-self.status)}'"
        else:
            how = f"exit status {self.status}"
        return f"{how}: {self.errors.strip()[-600:]}"


def under_exec(ringlane, flags=(), report=None):
    """The words that come before a program's own."""
    return [ringlane, "exec", *flags, *(["--report", report] if report else []), "--"]


def run(command, timeout_s, environment=None):
    """The program gets a process group, so that what it starts ends with it."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=os.environ | (environment or {}),
            process_group=0,
        )
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        errors.seek(0)
        return Ending(status, *(file.read().decode(errors="replace") for file in (output, errors)))
