"""Template tags that draw meters, charts and node diagrams as inline SVG.

They may import `views` and everything below it, and nothing imports them.
"""
