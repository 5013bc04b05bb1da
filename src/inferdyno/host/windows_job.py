"""A Windows job object that kills its members when this process ends, however it ends.

https://learn.microsoft.com/windows/win32/procthread/job-objects
"""

from __future__ import annotations

import functools
import sys

if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    @functools.cache
    def _job() -> int:
        # The cache keeps the only handle open; Windows closes it when this process ends.
        job: int = win32job.CreateJobObject(None, "")
        kind = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)
        return job

    def end_with_this_process(pid: int) -> None:
        """Put a process, and the processes it goes on to start, in the job."""
        access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(_job(), win32api.OpenProcess(access, False, pid))
