"""What an `Explanation` does with its arrays: errors, ranks, slices, frames and words."""
