"""The prompter: a small head on frozen DINOv2 patches, which says where each instance is in an image."""
