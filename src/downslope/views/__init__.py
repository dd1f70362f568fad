"""What people read. Views look at fitted models and nothing else."""
