"""What every measuring command shares: options, planning, measuring, and reading a run back."""
