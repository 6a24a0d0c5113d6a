"""What every network needs to run: a device, a precision, fast layers, and its weight files."""
