"""The papers whose experiments are repeated here, as a report cites them."""

POLLING = "the paper on tracing system calls by polling a guest's memory"
STAGES = "“Detecting Ransomware Despite I/O Overhead: A Practical Multi-Staged Approach”"
ANTIVIRUS = "“Precise Performance Characterization of Antivirus on the File System Operations”"
ORIGIN = (
    "“Measuring the Performance Cost of Manual System Call Detections via Process "
    "Instrumentation Callback (PIC)”"
)
RECOVERY = "the paper on keeping what ransomware overwrites inside an SSD"
