//! System calls by name, decoded as strace does.
