"""A child's processes on Windows, which die when their job's handle is closed.

Windows closes it when this process ends, however it ends.
https://learn.microsoft.com/windows/win32/procthread/job-objects
"""

from __future__ import annotations

import contextlib

import psutil
import win32api
import win32con
import win32job

_END_S = 10.0


class Job:
    """A process, and those that it goes on to start."""

    def __init__(self, pid: int) -> None:
        self._handle = win32job.CreateJobObject(None, "")
        kind = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(self._handle, kind)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(self._handle, kind, limits)
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(self._handle, win32api.OpenProcess(access, False, pid))
        # A virtual environment's launcher may have started its interpreter before it was assigned.
        self._early: list[psutil.Process] = []
        with contextlib.suppress(psutil.Error):
            self._early = psutil.Process(pid).children(recursive=True)
        self._killed: list[psutil.Process] = []

    def members(self) -> list[int]:
        """The job lists them itself. Looking for children would scan every process, every turn."""
        kind = win32job.JobObjectBasicProcessIdList
        listed = win32job.QueryInformationJobObject(self._handle, kind)
        return list(dict.fromkeys([*listed, *(p.pid for p in self._early if p.is_running())]))

    def kill(self) -> None:
        """Start to end them all."""
        for pid in self.members():
            with contextlib.suppress(psutil.Error):
                self._killed.append(process := psutil.Process(pid))
                process.kill()
        win32job.TerminateJobObject(self._handle, 1)

    def wait(self) -> None:
        """Until they have ended. A process holds its files for a while after it is terminated.

        https://learn.microsoft.com/windows/win32/api/processthreadsapi/nf-processthreadsapi-terminateprocess
        """
        killed, self._killed = self._killed, []
        psutil.wait_procs(killed, timeout=_END_S)
