"""The labelled runs that the detector is trained and tested on.

An attack destroys the originals and leaves output that needs a key. All else is benign, including
`shred`, `gzip -r` and an encrypted backup. The labels follow from the recipes and are
model-labelled, and a run is kept only if it earns its label. After an attack no file may have an
original's hash, and one output must turn back into originals with the printed key and with no
other. A benign run must exit 0 and pass its recipe's check.

Each run gets a fresh draw from 400 generated documents, in a lab guest with one vCPU. It runs as
`sh` in a new session of an unprivileged user, and its recording holds what polling saw of the whole
guest, gaps included. The seed decides the documents, the draw, the order of work, chunk sizes,
extensions and the libc.

Every attack refuses to start unless `underwatch.lab=1` is on the kernel's command line. It refuses
any folder outside /home/user/documents, follows no links, and prints its fixed key. None spreads,
persists or hides. The scramblers use a repeating pad of 16 KiB, which protects nothing, and
fixtures/unscramble.c reverses them.

To add a workload, add a table to a file in recipes/ and run `underwatch corpus record NAME`.
`Workload` describes the fields.
"""

from underwatch._classifier.corpus.catalogue import Workload, workloads
from underwatch._classifier.corpus.guests import scrambler
from underwatch._classifier.corpus.index import RecordedRun, recordings

__all__ = ["RecordedRun", "Workload", "recordings", "scrambler", "workloads"]
