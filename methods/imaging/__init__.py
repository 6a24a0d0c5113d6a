"""Works on single images: the endoscope's view, its colours, corruptions, and what may be shown."""
