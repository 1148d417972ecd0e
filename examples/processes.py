"""Lists a guest's programs and its kernel's banner. Usage: processes.py QMP_SOCKET"""

import sys

import underwatch

with underwatch.attach(qmp=sys.argv[1]) as guest:
    print(guest.read(guest.symbol("linux_banner"), 40))
    for process in guest.processes():
        if process.argv:
            print(process.pid, *process.argv)
