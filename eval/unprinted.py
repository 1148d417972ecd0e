"""A trace that, like `protect`, prints none of its calls: only `ready`, notices and a summary.

Its arguments are a QMP socket, and the fields of `Tracing` as JSON.
"""

import json
import sys

from underwatch import _core, _jobs
from underwatch._cli import watching

if __name__ == "__main__":
    fields = json.loads(sys.argv[2])
    how = _jobs.Tracing(comms=[name.encode() for name in fields.pop("comms")], **fields)
    target, showing = _core.Target(qmp=sys.argv[1]), _jobs.Showing(format="silent")
    watching.run(lambda: _jobs.trace(target, how, showing), as_json=True)
