"""Packs for use elsewhere: in one folder with their backbone, or as ONNX."""
