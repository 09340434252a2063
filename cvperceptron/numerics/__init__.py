"""Mathematics on arrays, shared by the engines and the gradients."""
