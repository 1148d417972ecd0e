"""How long calls and programs take under each way of tracing them.

The programs are lspci, netstat, ps, and three harmless scramblers on 100 files of 32 KB, which
stand in for the paper's three pieces of ransomware. Every tracer decodes each call and writes it to
a file, though polling and bpftrace can lose some. Polled, hybrid and whole guest use the channel if
QEMU has it. Whole guest traps every call of every process, as the paper's breakpoint on Xen does.

A round attaches each tracer once, in a shuffled order, and runs each program five times under it. A
time is the median of all runs. An interval comes from the rounds' medians, paired with those of the
untraced runs on the same QEMU.

The paper's guests ran on hardware, and its ransomware made over ten times as many calls as a
scrambler.
"""

from underwatch._eval import papers
from underwatch._eval.latency.measuring import measure
from underwatch._eval.latency.reporting import report

AFTER = papers.POLLING

__all__ = ["AFTER", "measure", "report"]
