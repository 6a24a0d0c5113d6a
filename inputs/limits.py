"""Bounds well above real use. Each is checked before the memory for it is taken."""

MOST_PIXELS = 8192 * 8192
"""Of a picture. Twice as many as 8K has."""

MOST_HOURS = 24
MOST_PICTURES = MOST_HOURS * 3600 * 60

LEAST_FPS, MOST_FPS = 0.001, 1000
"""Of any rate that frames are sampled or numbered at."""

MOST_NUMBER = 2**53
"""In any file. Up to here, a float holds every whole number."""

MOST_BYTES = 128 * 10**6
"""Of a text file, or of an unpacked workbook."""

MOST_ROWS = 3_000_000
"""A row for each frame of 13 hours at 60 frames a second."""

MOST_TIMED_ROWS = 200_000
"""Of one video, in a table of times. A row for each second of a day is under half of that."""

MOST_ROW_LENGTH = 1_000_000
MOST_CONCEPTS = 10_000

MOST_FEATURES = 1_000_000
"""Of one frame."""
