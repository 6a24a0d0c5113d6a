"""SAM 2 video tracking: transformers' layers and weights under a streaming loop of our own."""
