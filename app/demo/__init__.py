"""`surgtwin demo`: phantom operations whose truth is known, taken through every stage."""
