"""The host's end of the agent, against a stream that a reset has cut or filled with noise."""

import socket
import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from underwatch._lab.agent import Agent

OUTPUT, EXITED = 7, 10


def frame(kind, job, payload):
    return struct.pack("<HHII", 0xA71B, kind, job, len(payload)) + payload


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    pieces=st.lists(st.tuples(st.binary().map(lambda x: x.replace(b"\xa7", b"")), st.binary())),
    strays=st.lists(st.tuples(st.integers(6, 20), st.integers(2, 9), st.binary())),
    step=st.integers(1, 40),
)
def test_output_survives_noise_stray_frames_and_any_split(pieces, strays, step):
    stream = b"".join(frame(*stray) for stray in strays)
    stream += b"".join(noise + frame(OUTPUT, 1, data) for noise, data in pieces)
    stream += frame(EXITED, 1, struct.pack("<i", 3))
    ours, theirs = socket.socketpair()
    agent = Agent(ours, lambda: None)
    job = agent.start("anything", False, None, None)
    with theirs:
        for at in range(0, len(stream), step):
            theirs.sendall(stream[at : at + step])
        result = job.wait()
    agent.close()
    assert (result.status, result.stdout) == (3, b"".join(data for _, data in pieces))
