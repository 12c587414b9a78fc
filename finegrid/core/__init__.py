"""Arrays and geometry that every other package builds on. No files are opened here."""
