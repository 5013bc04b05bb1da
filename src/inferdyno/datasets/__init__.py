"""Images, labels and downloads."""
