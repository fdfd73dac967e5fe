"""Reads what nodes offer: GPUs and slices from the device plugin or DRA, network adapters, and locality.

These modules work on objects that have been read already, and send no request.
"""
