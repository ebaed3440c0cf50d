"""Compare photographs by their embeddings and patterns, with numpy and OpenCV alone."""
