"""Hardware models, which turn weights into circuits and compare shots with their prediction."""
