"""What runs unattended: the processes of `rlcore up`, deployments and schedules."""
