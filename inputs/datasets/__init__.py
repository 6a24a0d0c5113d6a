"""Reads labelled images to learn from: public datasets as they are downloaded, and users' own."""
