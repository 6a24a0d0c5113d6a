"""Work across videos that makes something other than a stage's result: models, scores and exports."""
