//! One watch on one guest, from the driver to the verdict.
