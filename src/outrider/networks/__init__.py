"""PyTorch building blocks that learners and bonuses share."""
