"""Reading runs and sweeps back."""
