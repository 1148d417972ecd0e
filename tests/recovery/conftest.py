from collections.abc import Callable

import pytest

from recovery.attacks import with_scrambler
from underwatch._lab import LabGuest


@pytest.fixture
def attacked(shared_guest: Callable[..., LabGuest]) -> LabGuest:
    guest = shared_guest(files=with_scrambler(), documents=150)
    guest.restore_documents()
    guest.run("sync")
    return guest
