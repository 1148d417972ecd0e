"""The reasons why a recovered file may not be the original."""

import enum


class Doubt(enum.StrEnum):
    """A reason to check a recovered file. Its value is stored in `Original.doubt`, and printed."""

    OUTDATED = "it was edited after this copy, and the edit is in no restore point"
    PARTLY_OUTDATED = "parts of it may be from before an edit"
    UNWRITTEN = "it ends in NULs where the guest had not yet written its data to the disk"
    CUT_SHORT = "it had just been edited up to its end, and may have been longer"
    UNCONFIRMED = "its volume's log is not replayed, and no other restore point has it the same"
    UNDAMAGED = "it changed during the attack, in a way that cannot be told from an edit"
    CUT_OFF = "the guest went off during the attack, which may or may not have reached it"
    DAMAGED_BEFORE = "an earlier incident had damaged it already"
