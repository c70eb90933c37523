"""The execution models. Each runs in a job's folder, and carries out the plan that lies there."""
