"""Reads other tools' annotations: COCO, LabelMe, CVAT and Label Studio."""
