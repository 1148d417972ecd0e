"""Shows the files that a program looks for in vain. Usage: failed_opens.py QMP_SOCKET NAME"""

import errno
import sys

import underwatch

with underwatch.attach(qmp=sys.argv[1]) as guest:
    calls = guest.calls(comm=sys.argv[2], mode="trap", only="%file,exit_group")
    print(f"Waiting for {sys.argv[2]} to run", flush=True)
    for call in calls:
        if call.ret == -errno.ENOENT:
            print(call.text)
        if call.name == "exit_group":
            break
