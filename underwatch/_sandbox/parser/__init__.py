"""What parses a sample. `client` starts `server` in a confined process, which runs the rest."""
