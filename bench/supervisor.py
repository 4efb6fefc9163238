"""Runs one step at a time, under a time limit, and keeps the report up to date while it runs."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from report import Report
from stages import BENCH, ROOT, Step

_POLL_SECONDS, _GRACE_SECONDS = 1, 2
_TAIL_CHARACTERS = 6000


class Supervisor:
    def __init__(self, scratch: Path, log: Path) -> None:
        """`scratch` is an empty folder. Links there make this checkout importable, whatever its folder is called."""
        self.log, self._rows = log, scratch / "rows.jsonl"
        (scratch / "kernelflow").symlink_to(ROOT)
        (scratch / "gpu_check_plugin.py").symlink_to(BENCH / "gpu_check_plugin.py")
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
            "GPU_CHECK_ROWS": str(self._rows),
        }

    def run(self, step: Step, limit: float, report: Report) -> None:
        if step.missing:
            return report.update(step, status="missing", reason=step.missing)
        self._rows.write_text("")
        with self.log.open("a") as log:
            print(f"\n===== {step}: {shlex.join(step.command)}", file=log, flush=True)
            first_byte, started = log.tell(), time.monotonic()
            try:
                process = subprocess.Popen(
                    step.command,
                    cwd=ROOT,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
            except OSError as error:
                return report.update(step, status="failed", reason=str(error))

        def publish(status: str, **more: Any) -> None:
            output = self.log.read_bytes()[first_byte:].decode(errors="replace")[-_TAIL_CHARACTERS:]
            report.update(step, status=status, rows=self._read_rows(), output_tail=output, **more)

        status = "interrupted"
        try:
            while process.poll() is None and (left := started + limit - time.monotonic()) > 0:
                publish("running")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(min(left, _POLL_SECONDS))
            status = {None: "timed out", 0: "passed"}.get(process.returncode, "failed")
        finally:
            _stop(process)
            duration = {"wall_seconds": round(time.monotonic() - started, 1)} if report.level == "measured" else {}
            publish(status, exit_code=process.returncode, **duration)

    def _read_rows(self) -> dict[str, dict[str, Any]]:
        rows: dict[str, dict[str, Any]] = {}
        *whole_lines, _ = self._rows.read_text().split("\n")
        for news in map(json.loads, whole_lines):
            row = rows.setdefault(news.pop("row"), {})
            if row.get("status") != "failed":  # the first failure is the cause
                row |= news
        return rows


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ctrl-C first, so that it can say where it was. Its workers go with it."""
    for number in signal.SIGINT, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(_GRACE_SECONDS)
