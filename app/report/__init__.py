"""What is handed to colleagues: a static report, and videos with overlays."""
