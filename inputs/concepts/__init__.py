"""The texts that neurons are compared with: lists of concepts, and words for the phases."""
