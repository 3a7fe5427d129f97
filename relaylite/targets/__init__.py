"""What each kind of device makes of a stage: its kernel rules, launchers and kernels."""
