"""Domains, through libvirt. It lies beneath QMP, which reaches a domain or a socket alike."""
