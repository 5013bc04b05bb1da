"""The settings that move timings: finding them, changing them, and putting them back."""
