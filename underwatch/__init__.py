"""Watch unmodified Linux guests from the virtualisation host."""
