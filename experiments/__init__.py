"""Work across videos that makes something other than a stage's result: training."""
