"""What stands in for Arm's FVP, and for the firmware that runs on it."""
