"""kinshap's own fast forms of a user's model, each checked against its predictions."""
