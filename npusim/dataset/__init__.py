"""A user's own data: real values, images and labels, and what a classifier's scores come to.

Import the modules by name, so that only images pay for Pillow.
"""
