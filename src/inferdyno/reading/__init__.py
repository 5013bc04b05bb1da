"""Users' files and folders, however they were saved: what every reader starts from."""
