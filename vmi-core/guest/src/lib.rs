//! Page walks and a model of the guest's Linux kernel.
