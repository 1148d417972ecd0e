"""Runs an unknown program in a throwaway guest, and reports what it did.

1. A small starter in the guest copies the files in, becomes the user, and waits.
2. The host sets its traps on that process. The starter then executes the sample, so nothing of it
   is left for a sample that runs as root to kill or replace.
3. While a trap holds a process in its exit, its writable memory is copied. New files are copied
   from the page cache as they are written, so one that is deleted again or lives in RAM is kept.
4. At the end the host has the guest's kernel kill every process and flush its disks, through SysRq.
5. The disks before and after are compared from outside, by the confined reader.
"""

from underwatch._sandbox.analysis import run_sample
from underwatch._sandbox.batch import samples_in
from underwatch._sandbox.settings import SandboxSettings

__all__ = ["SandboxSettings", "run_sample", "samples_in"]
