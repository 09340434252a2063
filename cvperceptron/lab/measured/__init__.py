"""Analysis of homodyne voltages, from calibration to decisions and fitted parameters."""
