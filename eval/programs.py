"""The programs that the paper on polling traces, with scramblers in place of its ransomware."""

from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._lab import LabGuest

_FOLDER = f"{DOCUMENTS}/hundred"
FILL = f"rm -rf {_FOLDER}; mkdir -p {_FOLDER}; cd {_FOLDER} && load random-files 100"
"""100 files of 32 KB. Each run of a scrambler makes their names two characters longer."""

TOOLS = {"lspci": "lspci", "netstat": "netstat -anp", "ps": "ps -e"}
SCRAMBLERS = {
    f"scrambler, {route}": f"scrambler --route {route} --chunk 32768 --suffix .s {_FOLDER}"
    for route in ("overwrite", "rewrite", "copy")
}
PROGRAMS = TOOLS | SCRAMBLERS
QUICK = {name: PROGRAMS[name] for name in ("lspci", "scrambler, overwrite")}


def fill(guest: LabGuest) -> None:
    """Makes the files that the scramblers work on."""
    guest.run(f"{FILL} && sync")


def clear(guest: LabGuest) -> None:
    """Removes the scramblers' files."""
    guest.run(f"rm -rf {_FOLDER}; sync")
