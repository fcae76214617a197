"""What the steps of a Pipeline do to the columns, before they reach its estimator."""
