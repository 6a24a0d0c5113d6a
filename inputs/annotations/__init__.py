"""Reads other tools' annotations: COCO, LabelMe, CVAT for video and Label Studio."""
