"""Parses untrusted files. `client` starts `server` in a confined process, which runs the rest."""
