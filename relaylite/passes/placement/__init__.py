"""How `plan-devices` decides where each value goes."""
